package inspect

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
	"flotilla.dev/flotilla/pkg/scheduler/plugins"
)

// thousandClusters are in 20 regions. Each tenth is cordoned, and the last has not joined.
func thousandClusters() view.Clusters {
	clusters := view.Clusters{}
	for i := range 1000 {
		mc := &cluster.MemberCluster{Name: fmt.Sprintf("c%03d", i), Labels: map[string]string{"region": fmt.Sprint(i % 20)}}
		if i < 999 {
			for _, kind := range []string{cluster.ConditionJoined, cluster.ConditionReachable, cluster.ConditionHealthy} {
				mc.Status.Conditions = append(mc.Status.Conditions, metav1.Condition{Type: kind, Status: metav1.ConditionTrue})
			}
			mc.Status.AgentStatus = []cluster.AgentStatus{{Type: cluster.MemberAgent, Conditions: mc.Status.Conditions, LastReceivedHeartbeat: metav1.Now()}}
		}
		if i%10 == 0 {
			mc.Spec.Taints = []cluster.Taint{view.Cordon}
		}
		clusters[mc.Name] = mc
	}
	return clusters
}

func TestOverviewOfAThousand(t *testing.T) {
	var rows []view.Row
	for i := range 1000 {
		cells := map[string]string{"Gen": "1", "Scheduled-Gen": "1", "Ready": "100/100"}
		switch i {
		case 500:
			cells["Gen"] = "2"
		case 700:
			cells["Ready"], cells["Reason"] = "40/100", placement.ReasonApplyFailed
		}
		rows = append(rows, view.Row{Name: fmt.Sprintf("p%03d", i), CreationTimestamp: metav1.NewTime(time.Now().Add(-50 * time.Hour)), Cells: cells})
	}
	o := &overview{}
	o.addClusters(thousandClusters())
	o.addPlacements(rows)
	var b strings.Builder
	o.Print(text.NewPrinter(&b), false)
	for _, want := range []string{
		"Clusters:   1 joining, 100 cordoned, 899 ready\nPlacements: 1 failed, 1 pending, 998 ready\n",
		"c050 and 94 more  Cordoned\n",
		"CAUSE\np700       Failed   40/100   ████░░░░░░  2d2h  ApplyFailed\np500       Pending",
		"And 980 ready; --all lists them.\n\nNext:\n  kubectl fleet status p700",
	} {
		if !strings.Contains(b.String(), want) || strings.Count(b.String(), "\n") > 40 {
			t.Fatalf("want %q in at most 40 lines, got:\n%s", want, &b)
		}
	}
}

func TestExplanationOfAThousand(t *testing.T) {
	scheduler, err := plugins.Default().Compile(&placement.Policy{PlacementType: placement.PickN, NumberOfClusters: new(int32(100))})
	if err != nil {
		t.Fatal(err)
	}
	e := &explanation{}
	e.add(scheduler.Explain(thousandClusters().Fleet(), framework.Request{Now: time.Now()}), placement.PickN)
	var b strings.Builder
	e.printChoices(text.NewPrinter(&b), false)
	var got []string
	for line := range strings.Lines(b.String()) {
		line, _, _ = strings.Cut(line, ":")
		got = append(got, strings.Join(strings.Fields(line), " "))
	}
	want := []string{
		"CLUSTER OUTCOME SPREAD AFFINITY WHY",
		"c888 and 99 more Picked 0 0 It passes every filter.",
		"c001 and 798 more Outranked 0 0 It passes every filter, but the placement has enough clusters that rank as high.",
		"c000 and 99 more Refused Taints",
		"c999 Refused Eligibility",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
