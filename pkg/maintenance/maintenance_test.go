package maintenance

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
)

func TestClosed(t *testing.T) {
	window := func(schedule, zone string) cluster.MaintenanceWindow {
		return cluster.MaintenanceWindow{Schedule: schedule, TimeZone: zone, Duration: metav1.Duration{Duration: 4 * time.Hour}}
	}
	saturday := window("0 22 * * SAT", "Europe/Paris")
	tests := map[string]struct {
		windows []cluster.MaintenanceWindow
		// want maps times to the words that say why it is closed then, or to "" if it is open.
		want map[string]string
	}{
		"none": {nil, map[string]string{"2027-01-04T00:00:00Z": ""}},
		"over midnight, in winter and in summer": {[]cluster.MaintenanceWindow{saturday}, map[string]string{
			"2027-01-09T20:59:59Z": "opens at 2027-01-09T22:00:00+01:00",
			"2027-01-09T21:00:00Z": "",
			"2027-01-10T00:59:59Z": "",
			"2027-01-10T01:00:00Z": "opens at 2027-01-16T22:00:00+01:00",
			"2027-07-03T20:00:00Z": "",
		}},
		"the earliest of two": {[]cluster.MaintenanceWindow{saturday, window("0 3 * * *", "")}, map[string]string{
			"2027-01-04T08:00:00Z": "opens at 2027-01-05T03:00:00Z", "2027-01-04T04:00:00Z": "",
		}},
		"an unknown zone": {[]cluster.MaintenanceWindow{window("* * * * *", "Mars/Olympus")}, map[string]string{"2027-01-04T00:00:00Z": "maintenanceWindows[0]: unknown time zone"}},
		"a bad hour":      {[]cluster.MaintenanceWindow{saturday, window("0 25 * * *", "")}, map[string]string{"2027-01-04T00:00:00Z": "maintenanceWindows[1]", "2027-01-09T21:00:00Z": ""}},
		"30 February":     {[]cluster.MaintenanceWindow{window("0 0 30 2 *", "")}, map[string]string{"2027-01-04T00:00:00Z": "ever opens"}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			windows := Parse(tc.windows)
			for at, want := range tc.want {
				now, err := time.Parse(time.RFC3339, at)
				why, until := windows.Closed(now)
				if err != nil || !strings.Contains(why, want) || (why == "") != (want == "") || why != "" && !until.After(now) {
					t.Errorf("at %s: %q until %v (%v), want %q", at, why, until, err, want)
				}
			}
		})
	}
}
