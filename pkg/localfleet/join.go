package localfleet

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
)

const heartbeatSeconds = 15

// Members take their labels from these in turn.
var (
	envs    = []string{"staging", "canary", "prod"}
	regions = []string{"east", "west"}
)

// join registers the member with the hub and, if the fleet runs agents, starts
// its agent and waits for the hub to accept it.
func (p *plan) join(ctx context.Context, hub *plan, index int) error {
	admin, err := hub.NewClient()
	if err != nil {
		return err
	}
	account := &corev1.ServiceAccount{Namespace: Namespace, Name: cluster.AccessAccount(p.Name)}
	member := &cluster.MemberCluster{
		Name:   p.Name,
		Labels: map[string]string{"env": envs[index%len(envs)], "region": regions[index%len(regions)]},
		Spec: cluster.MemberClusterSpec{
			Identity:               rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: Namespace, Name: account.Name},
			HeartbeatPeriodSeconds: heartbeatSeconds,
		},
	}
	if err := errors.Join(admin.Create(ctx, account), admin.Create(ctx, member)); err != nil {
		return fmt.Errorf("registering with the hub: %w", err)
	}
	if err := hub.writeTokenKubeconfig(ctx, admin, account.Name, p.HubAccessKubeconfig()); err != nil || p.Agent == nil {
		return err
	}
	awaitCondition := func(condition string, needs []Server) error {
		return await(ctx, "MemberCluster "+p.Name+" to be "+condition, needs, func(ctx context.Context) error {
			err := admin.Get(ctx, client.ObjectKeyFromObject(member), member)
			if err != nil || meta.IsStatusConditionTrue(member.Status.Conditions, condition) {
				return err
			}
			return fmt.Errorf("see %s and %s", hub.Agent.Log, p.Agent.Log)
		})
	}
	// An agent that comes before its rights would back off, and join later.
	if err := awaitCondition(cluster.ConditionReadyToJoin, hub.Servers()); err != nil {
		return err
	}
	if err := p.start(ctx, *p.Agent); err != nil {
		return err
	}
	return awaitCondition(cluster.ConditionJoined, append(hub.Servers(), p.Servers()...))
}
