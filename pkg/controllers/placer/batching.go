package placer

import (
	"slices"
	"sync/atomic"
	"time"

	"flotilla.dev/flotilla/pkg/manifest"
)

// longestBatch bounds the wait for quiet while edits keep coming.
const longestBatch = 10 * time.Second

// Batching says how edits of hub objects are gathered into one revision.
type Batching struct {
	// Quiet is how long no edit must have come.
	Quiet time.Duration
	// MinInterval is the least time from one revision to the next.
	MinInterval time.Duration
}

// edits are those that no snapshot has yet.
type edits struct {
	// last is when an object that could be selected last changed.
	last atomic.Pointer[time.Time]
	// pending is the content that waits, since when it has been as it is, and since when anything has waited.
	pending       manifest.Sum
	settled, from time.Time
}

// due returns when content that differs from the newest snapshot is to become a revision.
func (b Batching) due(e *edits, content manifest.Sum, newest, now time.Time) time.Time {
	if e.from.IsZero() || e.pending != content {
		e.pending, e.settled = content, now
		if last := e.last.Load(); last != nil && last.Before(now) && last.After(now.Add(-b.Quiet)) {
			e.settled = *last // time in the queue counts as quiet
		}
	}
	if e.from.IsZero() {
		e.from = e.settled
	}
	due := slices.MinFunc([]time.Time{e.settled.Add(b.Quiet), e.from.Add(max(longestBatch, b.Quiet))}, time.Time.Compare)
	if earliest := newest.Add(b.MinInterval); b.MinInterval > 0 && earliest.After(due) {
		return earliest
	}
	return due
}
