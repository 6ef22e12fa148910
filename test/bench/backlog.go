package main

import (
	"bytes"
	"fmt"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

// reviews are what the hub agent asks of the hub to admit one scrape.
var reviews = traffic.Counts{
	{Verb: "create", Group: authenticationv1.GroupName, Resource: "tokenreviews"}:        1,
	{Verb: "create", Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"}: 1,
}

// agentMetrics returns a client that may read the hub agent's metrics.
func (b *bench) agentMetrics() rest.Interface {
	const name = "bench-metrics"
	b.check(client.IgnoreAlreadyExists(b.hub.Create(b.ctx, &rbacv1.ClusterRoleBinding{
		Name:     name,
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "system:monitoring"},
		Subjects: []rbacv1.Subject{subject(name)},
	})))
	return agentClient(&rest.Config{
		Host: "https://" + b.local.Clusters[0].Agent.MetricsAddress, BearerToken: b.token(name),
		// The agent is our own child on loopback, and makes a new certificate at each start.
		Insecure: true,
	})
}

// startAgent returns once the hub agent has passed over every placement and has nothing
// queued or in hand. Its metrics are the only sign of that, as it should write nothing.
func (b *bench) startAgent(metrics rest.Interface) {
	b.check(b.local.Start(b.ctx, hubAgent))
	b.poll("reconciled", b.placements, func() int {
		passes, busy := b.backlog(metrics)
		if busy > 0 {
			return min(passes, b.placements-1)
		}
		return passes
	})
}

func (b *bench) backlog(metrics rest.Interface) (placementPasses, busy int) {
	body, err := metrics.Get().AbsPath("/metrics").DoRaw(b.ctx)
	if err != nil {
		if starting := utilnet.IsConnectionRefused(err); !starting {
			b.fail(fmt.Errorf("reading the hub agent's metrics: %w", err))
		}
		return 0, 0
	}
	b.hub.countOwn(reviews)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(body))
	b.check(err)
	for _, m := range families["controller_runtime_reconcile_total"].GetMetric() {
		for _, label := range m.GetLabel() {
			if label.GetName() == "controller" && label.GetValue() == "placement" {
				placementPasses += int(m.GetCounter().GetValue())
			}
		}
	}
	for _, m := range append(families["workqueue_depth"].GetMetric(), families["controller_runtime_active_workers"].GetMetric()...) {
		busy += int(m.GetGauge().GetValue())
	}
	return placementPasses, busy
}
