package membercluster

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
)

func at(second int) time.Time { return time.Unix(1_700_000_000+int64(second), 0) }

// leaseServer is an API server that can be made to fail.
type leaseServer struct {
	client.Reader
	lease coordinationv1.Lease
	down  bool
}

func (s *leaseServer) Get(_ context.Context, _ client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	if s.down {
		return errors.New("connection refused")
	}
	s.lease.DeepCopyInto(obj.(*coordinationv1.Lease))
	return nil
}

// span is the seconds from one to before another.
type span struct{ from, to int }

func (s span) has(second int) bool { return s.from <= second && second < s.to }

func TestLiveness(t *testing.T) {
	type write struct {
		At        int
		Reachable metav1.ConditionStatus
		Heard     int
	}
	joined := write{0, "True", 0}
	const end = 400
	// The member beats every 15 seconds, so its limit is 45.
	tests := map[string]struct {
		mute, hubDown, watchStuck span
		restartAt                 int
		want                      []write
	}{
		"heartbeats are written every three minutes": {
			want: []write{joined, {180, "True", 180}, {360, "True", 360}},
		},
		"three missed beats, then a return": {
			mute: span{31, 300},
			want: []write{joined, {75, "False", 30}, {300, "True", 300}},
		},
		"an outage that ends just before the limit is forgiven": {
			mute: span{31, 90}, hubDown: span{31, 74},
			want: []write{joined, {180, "True", 180}, {360, "True", 360}},
		},
		"a member that stays away after an outage is found out": {
			mute: span{31, end}, hubDown: span{31, 74},
			want: []write{joined, {98, "False", 30}},
		},
		"a stuck watch silences nobody": {
			watchStuck: span{1, 150},
			want:       []write{joined, {180, "True", 180}, {360, "True", 360}},
		},
		"a restart grants a grace period, and still knows the last contact": {
			mute: span{31, end}, restartAt: 60,
			want: []write{joined, {105, "False", 30}},
		},
		"a restart revives nobody": {
			mute: span{31, end}, restartAt: 100,
			want: []write{joined, {75, "False", 30}},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			member := &cluster.MemberCluster{Name: "m", Spec: cluster.MemberClusterSpec{HeartbeatPeriodSeconds: 15}}
			server := &leaseServer{lease: coordinationv1.Lease{ObjectMeta: member.ObjectMeta}}
			var h *heartbeats
			var got []write
			for second := range end {
				now, wake := at(second), second == 0 || second == tc.restartAt
				if wake {
					h = newHeartbeats(server)
					h.note(&server.lease, now)
				}
				server.down = tc.hubDown.has(second)
				if second%15 == 0 && !tc.mute.has(second) {
					server.lease.Spec.RenewTime = &metav1.MicroTime{Time: now.Add(-time.Hour)}
					server.lease.ManagedFields = []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: now}}}
					wake = !tc.watchStuck.has(second) && h.note(&server.lease, now) || wake
				}
				wake = len(h.sweep(t.Context(), now)) > 0 || wake
				// A write of the status brings about another pass.
				for wake {
					status := computeStatus(member, facts{now: now, report: delivery.MembershipStatus{State: delivery.Joined}, contact: h.judge(t.Context(), member, true, now)})
					if wake = !cmp.Equal(status, member.Status); wake {
						got = append(got, write{second, status.Conditions[0].Status, int(status.Agent().LastReceivedHeartbeat.Sub(at(0)).Seconds())})
					}
					member.Status = status
				}
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("writes (-want +got):\n%s", diff)
			}
		})
	}
}
