// Package maintenance tells whether a cluster's maintenance windows let a new revision in.
package maintenance

import (
	"fmt"
	"slices"
	"sync"
	"time"
	_ "time/tzdata" // the agent's image has none

	"github.com/robfig/cron/v3"

	"flotilla.dev/flotilla/apis/cluster"
)

// Windows are those of one cluster. Nil is always open.
type Windows struct {
	specs   []cluster.MaintenanceWindow
	windows []window
	// mistake is the first among the windows. One that has a mistake never opens.
	mistake string

	// Every pass of every placement asks, and the answer rarely changes.
	mu          sync.Mutex
	closed      string
	from, until time.Time
}

type window struct {
	cron.Schedule
	zone     *time.Location
	duration time.Duration
}

// Parse returns nil if there are no windows.
func Parse(specs []cluster.MaintenanceWindow) *Windows {
	if len(specs) == 0 {
		return nil
	}
	w := &Windows{specs: specs}
	for i, spec := range specs {
		schedule, err := cron.ParseStandard(spec.Schedule)
		zone, zoneErr := time.LoadLocation(spec.TimeZone)
		if zoneErr != nil {
			err = zoneErr
		}
		if err == nil {
			w.windows = append(w.windows, window{schedule, zone, spec.Duration.Duration})
		} else if w.mistake == "" {
			w.mistake = fmt.Sprintf(" Correct the MemberCluster's maintenanceWindows[%d]: %v.", i, err)
		}
	}
	return w
}

// Equal reports whether both were parsed from the same.
func (w *Windows) Equal(other *Windows) bool {
	return w == other || w != nil && other != nil && slices.Equal(w.specs, other.specs)
}

// Closed says, in sentences, until when new revisions wait. It is empty while a window is open.
func (w *Windows) Closed(now time.Time) (why string, until time.Time) {
	if w == nil {
		return "", time.Time{}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if now.Before(w.from) || !now.Before(w.until) {
		w.from = now
		w.closed, w.until = w.judge(now)
	}
	return w.closed, w.until
}

func (w *Windows) judge(now time.Time) (closed string, until time.Time) {
	for _, window := range w.windows {
		switch opens := window.Next(now.Add(-window.duration).In(window.zone)); {
		case opens.IsZero():
		case !opens.After(now):
			return "", opens.Add(window.duration)
		case until.IsZero() || opens.Before(until):
			until = opens
		}
	}
	if until.IsZero() {
		return "None of its maintenance windows ever opens." + w.mistake, now.Add(24 * time.Hour)
	}
	return "Its next maintenance window opens at " + until.Format(time.RFC3339) + "." + w.mistake, until
}
