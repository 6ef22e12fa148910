package rollouts

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/progress"
)

func TestJudge(t *testing.T) {
	note := func(kind, reason string) []metav1.Condition {
		return []metav1.Condition{{Type: kind, Reason: reason, Message: reason}}
	}
	rolledBack, moving := note(placement.ConditionProgressing, placement.ReasonAutoRolledBack), note(placement.ConditionReplicasDivided, placement.ReasonReplicasMoving)
	failedOver := []progress.Cluster{{Name: "a", State: progress.FailedOver, Cause: "It failed over."}}
	released := []progress.Cluster{{Name: "a", State: progress.FailedOver, Cause: "It failed over.", Released: true}}
	tests := map[string]struct {
		report  progress.Report
		onlyRun bool
		want    finding
	}{
		"rolled back, and available again": {
			report: progress.Report{State: progress.RolledBack, Notes: rolledBack},
			want:   finding{failure: placement.ReasonAutoRolledBack, final: true, overdue: true},
		},
		"a new run after a rollback": {
			report: progress.Report{State: progress.RolledBack, Notes: rolledBack, Run: &progress.Run{Name: "r", State: progress.Pending}},
			want:   finding{waitsFor: "Run r takes over from one that missed its deadline."},
		},
		"replicas move after their run": {
			report: progress.Report{State: progress.Moving, Notes: moving, Run: &progress.Run{State: progress.Succeeded}}, onlyRun: true,
			want: finding{waitsFor: placement.ReasonReplicasMoving},
		},
		"replicas move while paused": {
			report: progress.Report{State: progress.Paused, Notes: moving},
			want:   finding{waitsFor: placement.ReasonReplicasMoving},
		},
		"replicas move off a failed cluster": {
			report: progress.Report{State: progress.Silent, Notes: moving, Clusters: failedOver},
			want:   finding{waitsFor: placement.ReasonReplicasMoving},
		},
		"they have moved":            {report: progress.Report{State: progress.Silent, Clusters: failedOver}},
		"a failed cluster is absent": {report: progress.Report{State: progress.Vacating, Summary: placement.Summary{Vacating: 1}, Clusters: released}},
		"another has yet to be vacated": {
			report: progress.Report{State: progress.Vacating, Summary: placement.Summary{Vacating: 2}, Clusters: released},
			want:   finding{waitsFor: "a: It failed over."},
		},
		"a silent cluster is spared": {
			report: progress.Report{State: progress.Silent, Notes: note(placement.ConditionFailedOver, placement.ReasonHubSuspected), Clusters: []progress.Cluster{{State: progress.Silent}}},
			want:   finding{waitsFor: placement.ReasonHubSuspected},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			passOver(&tc.report, nil)
			if diff := cmp.Diff(tc.want, judge(&tc.report, tc.onlyRun), cmp.AllowUnexported(finding{})); diff != "" {
				t.Errorf("judge() (-want +got):\n%s", diff)
			}
		})
	}
}
