package localfleet

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

func TestPlanAgentOverridesOnlyFilesAndAddresses(t *testing.T) {
	tests := map[string]struct {
		cluster     string
		args        []string
		want        []string
		wantMetrics string
	}{
		"what the chart leaves off stays off": {
			cluster: "hub",
			args:    []string{"--leader-elect", "-v=2", "--health-probe-bind-address=:8081", "--metrics-bind-address=0"},
			want: []string{
				"/bin/hubagent", "--leader-elect", "-v=2", "--health-probe-bind-address=:8081", "--metrics-bind-address=0",
				"--kubeconfig=/c/agent.kubeconfig", "--health-probe-bind-address=a",
			},
		},
		"an address in two words moves to loopback too": {
			cluster: "member-1",
			args:    []string{"--hub-kubeconfig=/etc/hub", "--metrics-bind-address", ":8080"},
			want: []string{
				"/bin/memberagent", "--hub-kubeconfig=/etc/hub", "--metrics-bind-address", ":8080",
				"--kubeconfig=/c/agent.kubeconfig", "--hub-kubeconfig=/c/hub-access.kubeconfig", "--metrics-bind-address=a",
			},
			wantMetrics: "a",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			p := plan{
				Cluster:   &Cluster{Name: tc.cluster, Dir: "/c"},
				options:   &Options{AgentDir: "/bin"},
				addresses: []string{"a"},
				agentPod:  corev1.PodSpec{Containers: []corev1.Container{{Args: tc.args}}},
			}
			if err := p.planAgent(); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(tc.want, p.Agent.Command); diff != "" {
				t.Errorf("command (-want +got):\n%s", diff)
			}
			if p.Agent.MetricsAddress != tc.wantMetrics {
				t.Errorf("MetricsAddress = %q, want %q", p.Agent.MetricsAddress, tc.wantMetrics)
			}
		})
	}
}
