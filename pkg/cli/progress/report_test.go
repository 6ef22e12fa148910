package progress

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/status"
)

// thousand is a rollout of revision 7 that has got to 300 of 1,000 clusters, with the status that the hub would write.
func thousand() *view.Placement {
	crp := &placement.ClusterResourcePlacement{Name: "shop", Generation: 1}
	p := &view.Placement{Placement: crp, Clusters: view.Clusters{}}
	in := status.Input{
		Kind: "ClusterResourcePlacement", Generation: 1, Previous: &crp.Status, Wanted: 1000, Index: "7", ObjectCount: 3,
		Scheduled: metav1.Condition{Status: metav1.ConditionTrue, Reason: placement.ReasonPolicyFulfilled},
	}
	for i := range 1000 {
		c := status.Cluster{Name: fmt.Sprintf("c%03d", i), Index: "7"}
		b := delivery.ClusterBinding{
			Namespace: delivery.MemberNamespace(c.Name),
			Spec:      delivery.ClusterBindingSpec{Decision: &delivery.Decision{}, Content: &delivery.Content{ResourceIndex: "7"}},
			Status:    delivery.Report{State: delivery.Available},
		}
		mc := &cluster.MemberCluster{}
		switch {
		case i == 999:
			c.LastContact = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
			mc.Status.Conditions = []metav1.Condition{{Type: cluster.ConditionReachable, Status: metav1.ConditionFalse, LastTransitionTime: metav1.NewTime(c.LastContact)}}
			fallthrough
		case i >= 300:
			c.Waiting, b.Spec.Content.ResourceIndex = "maxUnavailable is used up.", "6"
		case i == 299:
			b.Status = delivery.Report{State: delivery.Failed, Message: "Service shop/web: \x1b[2Jdenied"}
		case i >= 280:
			b.Status = delivery.Report{State: delivery.Applied, Message: fmt.Sprintf("Pod web-%d is pending.", i)}
		}
		c.Report = &b.Status
		in.Clusters, p.Bindings, p.Clusters[c.Name] = append(in.Clusters, c), append(p.Bindings, b), mc
	}
	crp.Status = status.Compute(in).PlacementStatus
	return p
}

func printed(r *Report, all bool) string {
	var b strings.Builder
	r.Print(text.NewPrinter(&b), all)
	return b.String()
}

func TestAThousandClustersFitAScreen(t *testing.T) {
	p := thousand()
	r := FromStatus(p)
	if got := printed(r, false); len(r.Clusters) == 1000 || !strings.Contains(got, "not listed") || !strings.Contains(got, "no room") {
		t.Errorf("a status that was cut must say so:\n%s", got)
	}

	r.merge(p, func(b *delivery.ClusterBinding) bool { return b.Spec.Content.ResourceIndex != "7" })
	want := `ClusterResourcePlacement shop (PickAll, RollingUpdate, revision 7, 3 objects)
██░░░░░░░░ Failed: 280/1000 clusters ready, 1 failed, 1 silent, 19 unavailable, 699 waiting

CLUSTER            STATE        REVISION  CAUSE
c299               Failed       7         Service shop/web: \x1b[2Jdenied
c999               Silent       6 → 7     The member has been silent since 2030-01-02T03:04:05Z. maxUnavailable is used up.
`
	for i := 280; i < 290; i++ {
		want += fmt.Sprintf("c%d               Unavailable  7         Pod web-%[1]d is pending.\n", i)
	}
	want += `c290 and 8 more    Unavailable            Other causes; --all shows them.
c300 and 698 more  Waiting      6 → 7     maxUnavailable is used up.
c000 and 279 more  Ready        7

Next:
  kubectl fleet rollout diff shop      what this revision changed
  kubectl fleet rollout undo shop      go back to the revision before
  kubectl describe membercluster c999  what is known of the silent member
`
	if diff := cmp.Diff(want, printed(r, false)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if got := strings.Count(printed(r, true), "\nc"); got != 1000 {
		t.Errorf("--all lists %d clusters", got)
	}
}

func TestAStatusOfAnEarlierSpecIsPending(t *testing.T) {
	p := thousand()
	p.SetGeneration(2)
	if r := FromStatus(p); r.State != Pending || !strings.Contains(r.Cause(), "not acted on the latest edit") {
		t.Errorf("got %s: %s", r.State, r.Cause())
	}
}

func TestFeatures(t *testing.T) {
	web := placement.WorkloadID{Kind: "Deployment", Namespace: "shop", Name: "web"}
	note := func(kind string, status metav1.ConditionStatus, reason string) []metav1.Condition {
		return []metav1.Condition{{Type: kind, Status: status, Reason: reason, Message: "(" + reason + ")"}}
	}
	silence := func(in *status.Input) { in.Clusters[0].LastContact = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC) }
	fail := func(in *status.Input) {
		silence(in)
		in.Recovery.Failovers = []placement.ClusterFailover{{ClusterName: "a", Cause: placement.CauseSilent}}
	}
	const silent = "a Silent 1 The member has been silent since 2030-01-02T03:04:05Z. It keeps what it has."
	tests := map[string]struct {
		edit func(in *status.Input)
		want []string
	}{
		"shares on a thousand clusters": {
			func(in *status.Input) {
				in.Notes = note(placement.ConditionReplicasDivided, metav1.ConditionFalse, placement.ReasonReplicasDoNotFit)
				w := placement.WorkloadStatus{WorkloadID: web, Desired: 9020, Ready: 8972, Unfit: 5}
				for i := range int32(1000) {
					w.Clusters = append(w.Clusters, placement.ClusterReplicas{ClusterName: fmt.Sprintf("c%03d", i), Desired: 9, Ready: 9 - max(i-992, 0)})
				}
				in.Workloads = []placement.WorkloadStatus{w}
			},
			[]string{
				"Unfit: 2/2 clusters ready; 8972/9020 replicas ready", "! (" + placement.ReasonReplicasDoNotFit + ")", "WORKLOAD READY UNFIT READY/SHARE",
				"Deployment shop/web 8972/9020 5 2/9 on c999", "3/9 on c998", "4/9 on c997", "5/9 on c996", "6/9 on c995",
				"and 995 other clusters; --all shows them.", "20 on no cluster that the status lists", "a Ready 1", "b Ready 1",
			},
		},
		"shared out": {
			func(in *status.Input) {
				fail(in)
				in.Notes = note(placement.ConditionFailedOver, metav1.ConditionTrue, placement.ReasonFailedOver)
			},
			[]string{
				"Silent: 1/2 clusters ready, 1 failed over", "! (ClustersFailedOver)",
				"a FailedOver 1 It failed over, as it was silent. Its share goes to the others.", "b Ready 1",
			},
		},
		"replaced, as a tenant sees it": {
			func(in *status.Input) {
				fail(in)
				in.Notes = note(placement.ConditionFailedOver, metav1.ConditionTrue, placement.ReasonFailedOver)
				in.Clusters[0], in.Vacating = status.Cluster{Name: "c", Index: "1"}, 1
			},
			[]string{
				"Applying: 1/2 clusters ready, 1 applying, 1 failed over", "! (ClustersFailedOver)", "c Applying 1 The member has not answered yet.",
				"a FailedOver It failed over, as it was silent. Any copy there stays until its successor is available.", "b Ready 1",
			},
		},
		"no replacement": {
			func(in *status.Input) {
				fail(in)
				in.Notes = note(placement.ConditionFailedOver, metav1.ConditionFalse, placement.ReasonNoReplacement)
			},
			[]string{"Silent: 1/2 clusters ready, 1 silent", "! (" + placement.ReasonNoReplacement + ")", silent, "b Ready 1"},
		},
		"a suspected hub": {
			func(in *status.Input) {
				silence(in)
				in.Notes = note(placement.ConditionFailedOver, metav1.ConditionFalse, placement.ReasonHubSuspected)
			},
			[]string{"Silent: 1/2 clusters ready, 1 silent", "! (" + placement.ReasonHubSuspected + ")", silent, "b Ready 1"},
		},
		"halted": {
			func(in *status.Input) {
				in.Notes = note(placement.ConditionProgressing, metav1.ConditionFalse, placement.ReasonDeadlineExceeded)
				in.Clusters[0].Report, in.Clusters[1].Waiting = &delivery.Report{State: delivery.Applied, Message: "No pod runs."}, "The rollout has missed its deadline."
			},
			[]string{
				"Halted: 0/2 clusters ready, 1 unavailable, 1 waiting", "! (" + placement.ReasonDeadlineExceeded + ")",
				"a Unavailable 1 No pod runs.", "b Waiting → 1 The rollout has missed its deadline.",
			},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			crp := &placement.ClusterResourcePlacement{Name: "shop"}
			crp.Spec.Policy = &placement.Policy{ReplicaScheduling: &placement.ReplicaScheduling{Type: placement.Weighted}}
			up := &delivery.Report{State: delivery.Available}
			in := status.Input{
				Kind: "ClusterResourcePlacement", Previous: &crp.Status, Wanted: 2, Index: "1", Scheduled: metav1.Condition{Status: metav1.ConditionTrue},
				Clusters: []status.Cluster{{Name: "a", Index: "1", Report: up}, {Name: "b", Index: "1", Report: up}},
			}
			tc.edit(&in)
			crp.Status = status.Compute(in).PlacementStatus
			report, _, _ := strings.Cut(printed(FromStatus(crp), false), "Next:")
			var got []string
			for line := range strings.Lines(report) {
				if line = strings.Join(strings.Fields(strings.TrimLeft(line, "█░")), " "); line != "" && !strings.HasPrefix(line, "CLUSTER") {
					got = append(got, line)
				}
			}
			if diff := cmp.Diff(tc.want, got[1:]); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
