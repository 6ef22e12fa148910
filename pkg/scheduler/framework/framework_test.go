package framework_test

import (
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
	"flotilla.dev/flotilla/pkg/scheduler/plugins"
)

func TestNewClusterNamesResources(t *testing.T) {
	mc := joined("a", nil)
	mc.Status.ResourceUsage = cluster.ResourceUsage{
		Capacity:    corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("8")},
		Allocatable: corev1.ResourceList{"memory": resource.MustParse("2048Mi")},
		Available:   corev1.ResourceList{"cpu": resource.MustParse("1.5")},
	}
	want := map[string]string{
		"resources.kubernetes-fleet.io/total-nvidia.com/gpu": "8",
		"resources.kubernetes-fleet.io/allocatable-memory":   "2Gi",
		"resources.kubernetes-fleet.io/available-cpu":        "1500m",
	}
	if diff := cmp.Diff(want, framework.NewCluster(mc).Properties); diff != "" {
		t.Errorf("Properties (-want +got):\n%s", diff)
	}
}

func TestSchedulesLike(t *testing.T) {
	type change = func(*cluster.MemberCluster)
	base := func() *cluster.MemberCluster {
		mc := joined("a", map[string]string{"env": "prod"})
		mc.Status.Properties = map[string]cluster.Property{"nodes": {Value: "1"}}
		return mc
	}
	later := metav1.Unix(1e9, 0)
	for want, changes := range map[bool]map[string]change{
		true: {
			"a heartbeat": func(mc *cluster.MemberCluster) { mc.Status.Agent().LastReceivedHeartbeat = later },
			"an observation": func(mc *cluster.MemberCluster) {
				mc.Status.Properties["nodes"] = cluster.Property{Value: "1", ObservationTime: later}
			},
			"an annotation": func(mc *cluster.MemberCluster) { mc.Annotations = map[string]string{"note": "x"} },
			"a hidden import": func(mc *cluster.MemberCluster) {
				mc.Status.Imported = &cluster.ImportedProfile{Labels: map[string]string{"env": "dev"}}
			},
		},
		false: {
			"a label":      func(mc *cluster.MemberCluster) { mc.Labels["env"] = "dev" },
			"a property":   func(mc *cluster.MemberCluster) { mc.Status.Properties["nodes"] = cluster.Property{Value: "2"} },
			"a taint":      func(mc *cluster.MemberCluster) { mc.Spec.Taints = []cluster.Taint{{Key: "gpu"}} },
			"deletion":     func(mc *cluster.MemberCluster) { mc.DeletionTimestamp = &later },
			"reachability": func(mc *cluster.MemberCluster) { mc.Status.Conditions = nil },
			"an empty list of namespaces": func(mc *cluster.MemberCluster) {
				mc.Status.Conditions = append(mc.Status.Conditions, metav1.Condition{Type: cluster.ConditionNamespacesCollected, Status: metav1.ConditionTrue})
			},
		},
	} {
		for name, change := range changes {
			t.Run(name, func(t *testing.T) {
				mc := base()
				before := framework.NewCluster(mc)
				change(mc)
				if got := before.SchedulesLike(framework.NewCluster(mc)); got != want {
					t.Errorf("SchedulesLike() = %t, want %t", got, want)
				}
			})
		}
	}
}

func TestThirdPartyPlugin(t *testing.T) {
	judged := 0
	byLength := framework.Profile{{Name: "Length", Compile: func(*placement.Policy) (framework.Rule, error) {
		return framework.Rule{Score: func(*framework.Fleet, framework.Request) framework.Judge {
			return func(c framework.Candidate, _ framework.Detail) framework.Verdict {
				judged++
				return framework.Verdict{Score: int32(len(c.Name)), Refused: c.Name == "refused"}
			}
		}}, nil
	}}}
	s, err := byLength.Compile(&placement.Policy{PlacementType: placement.PickN, NumberOfClusters: new(int32(1))})
	if err != nil {
		t.Fatal(err)
	}
	leaving := joined("leaving", nil)
	leaving.DeletionTimestamp = &metav1.Time{}
	fleet := framework.NewFleet([]*framework.Cluster{
		framework.NewCluster(joined("z", nil)), framework.NewCluster(joined("long", nil)),
		framework.NewCluster(joined("refused", nil)), framework.NewCluster(leaving),
	})

	want := framework.Result{
		Picks: []framework.Pick{{Cluster: "long", Score: placement.ClusterScore{Affinity: 4}}},
		Unselected: []placement.ClusterDecision{
			{ClusterName: "z", ClusterScore: &placement.ClusterScore{Affinity: 1}, Reason: "Outranked: z (topology score 0, affinity score 1)"},
			{ClusterName: "leaving", Reason: "ClusterUnschedulable, leaving: it is leaving the fleet"},
			{ClusterName: "refused", Reason: "ClusterUnschedulable, refused: the plugin Length refuses it"},
		},
		Ranked: true, Fulfilled: true,
	}
	if diff := cmp.Diff(want, s.Schedule(fleet, framework.Request{})); diff != "" {
		t.Errorf("Schedule() (-want +got):\n%s", diff)
	}

	judged = 0
	if r := s.Schedule(fleet, framework.Request{Picks: want.Picks}); r.Ranked || judged > 0 {
		t.Errorf("a settled pass judged %d clusters, Ranked %t; want none", judged, r.Ranked)
	}
	if !s.Affected(fleet.Get("z"), framework.NewCluster(joined("z", map[string]string{"any": "label"}))) {
		t.Error("Affected() = false, though the plugin does not say what it reads")
	}
}

func TestConcurrentPasses(t *testing.T) {
	s, err := plugins.Default().Compile(&placement.Policy{Affinity: &placement.Affinity{ClusterAffinity: &placement.ClusterAffinity{
		Required: &placement.ClusterSelector{ClusterSelectorTerms: []placement.ClusterSelectorTerm{{CELSelector: "cluster.labels.env == 'prod'"}}},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	var passes sync.WaitGroup
	for env, want := range map[string]int{"prod": 1, "dev": 0} {
		fleet := framework.NewFleet([]*framework.Cluster{framework.NewCluster(joined("a", map[string]string{"env": env}))})
		passes.Go(func() {
			for range 1000 {
				if got := len(s.Schedule(fleet, framework.Request{}).Picks); got != want {
					t.Errorf("%d picks in %s, want %d", got, env, want)
					return
				}
			}
		})
	}
	passes.Wait()
}
