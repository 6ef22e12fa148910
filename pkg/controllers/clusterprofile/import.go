package clusterprofile

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
)

const (
	importIndex = "clusterProfileRef"
	// maxImportBytes keeps a profile from making a MemberCluster's status too large to write.
	maxImportBytes = 64 << 10
	// importTimeout bounds the wait for a cache that cannot fill.
	importTimeout = 2 * time.Second
)

// Importers returns a source of the MemberClusters whose imported profile has changed.
func Importers(mgr manager.Manager) (source.Source, error) {
	err := errors.Join(inventory.AddToScheme(mgr.GetScheme()),
		mgr.GetFieldIndexer().IndexField(context.Background(), &cluster.MemberCluster{}, importIndex, func(obj client.Object) []string {
			if ref := obj.(*cluster.MemberCluster).Spec.ClusterProfileRef; ref != nil {
				return []string{ref.Namespace + "/" + ref.Name}
			}
			return nil
		}))
	importers := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, profile client.Object) (requests []reconcile.Request) {
		members := &cluster.MemberClusterList{}
		if err := mgr.GetCache().List(ctx, members, client.MatchingFields{importIndex: client.ObjectKeyFromObject(profile).String()}); err != nil {
			mgr.GetLogger().Error(err, "Cannot find the importers of a ClusterProfile")
		}
		for _, member := range members.Items {
			requests = append(requests, request("", member.Name))
		}
		return requests
	})
	return whenServed(mgr, profileKind, watch(mgr, &inventory.ClusterProfile{}, importers)), err
}

// Import reads a profile's labels and properties. They are nil, and the condition says why, if it cannot.
func Import(ctx context.Context, c client.Reader, ref cluster.ClusterProfileRef) (*cluster.ImportedProfile, metav1.Condition) {
	key := client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}
	outcome := func(status metav1.ConditionStatus, reason, what string) metav1.Condition {
		message := fmt.Sprintf("ClusterProfile %s %s.", key, what)
		if status != metav1.ConditionTrue {
			message += " What was imported before still counts, until spec.clusterProfileRef is removed."
		}
		return metav1.Condition{Type: cluster.ConditionProfileImported, Status: status, Reason: reason, Message: delivery.Clip(message)}
	}
	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	profile := &inventory.ClusterProfile{}
	switch err := c.Get(ctx, key, profile); {
	case apierrors.IsNotFound(err), meta.IsNoMatchError(err):
		return nil, outcome(metav1.ConditionFalse, "ProfileNotFound", "does not exist, or the hub does not serve "+inventory.GroupVersion.String())
	case err != nil:
		return nil, outcome(metav1.ConditionFalse, "ProfileUnreadable", "cannot be read: "+err.Error())
	}

	imported := &cluster.ImportedProfile{Labels: profile.Labels, Properties: map[string]string{}}
	size := 0
	for name, value := range profile.Labels {
		size += len(name) + len(value)
	}
	for _, property := range profile.Status.Properties {
		imported.Properties[property.Name] = property.Value
		size += len(property.Name) + len(property.Value)
	}
	if size > maxImportBytes {
		return nil, outcome(metav1.ConditionFalse, "ProfileTooLarge", fmt.Sprintf("has over %d KiB of labels and properties", maxImportBytes>>10))
	}
	return imported, outcome(metav1.ConditionTrue, "ProfileImported", "counts in scheduling")
}
