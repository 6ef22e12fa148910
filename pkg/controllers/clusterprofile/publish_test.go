package clusterprofile

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha2"

	"flotilla.dev/flotilla/apis/cluster"
)

func TestHealth(t *testing.T) {
	now := time.Unix(1000, 0)
	member := func(healthy, reachable metav1.ConditionStatus, quiet time.Duration) cluster.MemberClusterStatus {
		return cluster.MemberClusterStatus{
			Conditions: []metav1.Condition{{Type: cluster.ConditionReachable, Status: reachable}},
			AgentStatus: []cluster.AgentStatus{{
				Type: cluster.MemberAgent, LastReceivedHeartbeat: metav1.NewTime(now.Add(-quiet)),
				Conditions: []metav1.Condition{{Type: cluster.ConditionHealthy, Status: healthy}},
			}},
		}
	}
	tests := map[string]struct {
		member      cluster.MemberClusterStatus
		want        string
		wantRecheck time.Duration
	}{
		"no agent":                         {want: "Unknown MemberAgentReportedNoStatus"},
		"no verdict":                       {member: member("Unknown", "True", 0), want: "Unknown MemberAgentReportedNoHealthInfo"},
		"unhealthy":                        {member: member("False", "True", 0), want: "False MemberClusterAPIServerUnhealthy"},
		"reachable, with a coarse time":    {member: member("True", "True", 3*time.Minute), want: "True MemberClusterAPIServerHealthy"},
		"silent, but within the threshold": {member: member("True", "False", 45*time.Second), want: "True MemberClusterAPIServerHealthy", wantRecheck: 15 * time.Second},
		"silent for longer":                {member: member("True", "False", time.Minute), want: "False MemberAgentHeartbeatLost"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			c, recheck := health(&tc.member, time.Minute, now)
			if got := string(c.Status) + " " + c.Reason; got != tc.want || recheck != tc.wantRecheck {
				t.Errorf("health() = %s, %v; want %s, %v", got, recheck, tc.want, tc.wantRecheck)
			}
		})
	}
}

func TestStatusHoldsOnlyWhatTheSchemaAdmits(t *testing.T) {
	authority := strings.Repeat("x", 1100)
	theirs := inventory.AccessProvider{Name: "theirs"}
	tests := map[string][]inventory.AccessProvider{
		"https://example.com:6443": {theirs, {Name: ManagerName, Cluster: inventory.Cluster{Server: "https://example.com:6443", CertificateAuthorityData: []byte(authority)}}},
		"example.com":              {theirs},
		"http://example.com":       {theirs},
	}
	for server, wantProviders := range tests {
		t.Run(server, func(t *testing.T) {
			member := &cluster.MemberClusterStatus{Properties: map[string]cluster.Property{
				entrypointProperty: {Value: server}, authorityProperty: {Value: authority}, "empty": {},
			}}
			got := computeStatus(inventory.ClusterProfileStatus{AccessProviders: []inventory.AccessProvider{{Name: ManagerName}, theirs}}, member, metav1.Condition{})
			want := inventory.ClusterProfileStatus{
				Conditions: got.Conditions, Properties: []inventory.Property{{Name: entrypointProperty, Value: server}}, AccessProviders: wantProviders,
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("computeStatus() (-want +got):\n%s", diff)
			}
		})
	}
}

func TestSlice(t *testing.T) {
	for count, want := range map[int][]int{0: {0}, 100: {100}, 201: {100, 100, 1}} {
		var clusters []string
		for i := range count {
			clusters = append(clusters, fmt.Sprint(i))
		}
		var got []int
		for _, entries := range slice(clusters, "profiles") {
			got = append(got, len(entries))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("sizes for %d clusters (-want +got):\n%s", count, diff)
		}
	}
}
