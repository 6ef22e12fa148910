package framework_test

import (
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
	"flotilla.dev/flotilla/pkg/scheduler/plugins"
)

// This adds a plugin that keeps new placements off frozen clusters.
func ExamplePlugin() {
	judge := func(c framework.Candidate, _ framework.Detail) framework.Verdict {
		if c.Labels["frozen"] == "true" && !c.Incumbent {
			return framework.Verdict{Refused: true, Reason: "it is frozen"}
		}
		return framework.Verdict{}
	}
	freeze := framework.Plugin{Name: "Freeze", Compile: func(*placement.Policy) (framework.Rule, error) {
		return framework.Rule{Filter: func(*framework.Fleet, framework.Request) framework.Judge { return judge }}, nil
	}}

	scheduler, err := append(plugins.Default(), freeze).Compile(nil)
	if err != nil {
		log.Fatal(err)
	}
	fleet := framework.NewFleet([]*framework.Cluster{
		framework.NewCluster(joined("east", nil)),
		framework.NewCluster(joined("west", map[string]string{"frozen": "true"})),
	})
	for _, e := range scheduler.Explain(fleet, framework.Request{}) {
		fmt.Println(e.Decision.Reason)
	}
	// Output:
	// Picked east (topology score 0, affinity score 0)
	// ClusterUnschedulable, west: it is frozen
}

func joined(name string, labels map[string]string) *cluster.MemberCluster {
	return &cluster.MemberCluster{
		Name: name, Labels: labels,
		Status: cluster.MemberClusterStatus{
			Conditions: []metav1.Condition{{Type: cluster.ConditionReachable, Status: metav1.ConditionTrue}},
			AgentStatus: []cluster.AgentStatus{{Type: cluster.MemberAgent, Conditions: []metav1.Condition{
				{Type: cluster.ConditionJoined, Status: metav1.ConditionTrue},
				{Type: cluster.ConditionHealthy, Status: metav1.ConditionTrue},
			}}},
		},
	}
}
