package membercluster

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
)

const clusterIDField = "clusterID"

// joinedID indexes the Memberships of agents that have joined by their cluster.
func joinedID(obj client.Object) []string {
	if status := obj.(*delivery.Membership).Status; status.State == delivery.Joined && status.ClusterID != "" {
		return []string{status.ClusterID}
	}
	return nil
}

func (r *reconciler) membershipsOf(ctx context.Context, clusterID string) ([]delivery.Membership, error) {
	var list delivery.MembershipList
	err := r.client.List(ctx, &list, client.MatchingFields{clusterIDField: clusterID}, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency)
	return list.Items, err
}

// withAliases maps a Membership to its member, and to those that may now take their turn.
func (r *reconciler) withAliases(ctx context.Context, obj client.Object) []reconcile.Request {
	requests := []reconcile.Request{request(obj.GetLabels()[cluster.NameLabel])}
	aliases, _ := r.membershipsOf(ctx, obj.(*delivery.Membership).Status.ClusterID) // the cache that sent the event can be read
	for _, m := range aliases {
		requests = append(requests, request(m.Name))
	}
	return requests
}

// rightfulName returns the name under which a cluster counts. With two, vacating one would delete what the other was given.
func (r *reconciler) rightfulName(ctx context.Context, member *cluster.MemberCluster, clusterID string) (string, error) {
	aliases, err := r.membershipsOf(ctx, clusterID)
	if err != nil {
		return "", fmt.Errorf("looking for other names of the cluster: %w", err)
	}
	first := member
	for _, m := range aliases {
		other := &cluster.MemberCluster{}
		if err := r.client.Get(ctx, client.ObjectKey{Name: m.Name}, other); client.IgnoreNotFound(err) != nil {
			return "", fmt.Errorf("reading MemberCluster %s: %w", m.Name, err)
		} else if err == nil && precedes(other, first) {
			first = other
		}
	}
	return first.Name, nil
}

// precedes prefers the name that has joined, and then the older.
func precedes(a, b *cluster.MemberCluster) bool {
	if joined := meta.IsStatusConditionTrue(a.Status.Conditions, cluster.ConditionJoined); joined != meta.IsStatusConditionTrue(b.Status.Conditions, cluster.ConditionJoined) {
		return joined
	}
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name)) < 0
}
