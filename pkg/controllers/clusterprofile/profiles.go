package clusterprofile

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/pkg/recorder"
)

const (
	entrypointProperty = "k8s.io/cluster-entrypoint"
	authorityProperty  = "k8s.io/cluster-certificate-authority-data"

	// The limits of a ClusterProfile's schema.
	maxPropertyName, maxPropertyValue, maxServer = 253, 1024, 2048
)

// profiles keeps one ClusterProfile for each member that has joined.
type profiles struct {
	Options
	client client.Client
	events recorder.Recorder
}

func (r *profiles) sources(mgr manager.Manager) source.Source {
	return whenServed(mgr, profileKind,
		watch(mgr, &cluster.MemberCluster{}, &handler.EnqueueRequestForObject{}),
		watch(mgr, &inventory.ClusterProfile{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, profile client.Object) []reconcile.Request {
			if profile.GetNamespace() != r.Namespace {
				return nil
			}
			return []reconcile.Request{request("", profile.GetName())}
		})))
}

func (r *profiles) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	member := &cluster.MemberCluster{}
	if err := r.client.Get(ctx, req.NamespacedName, member); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	profile := &inventory.ClusterProfile{Namespace: r.Namespace, Name: req.Name}
	if err := r.client.Get(ctx, client.ObjectKeyFromObject(profile), profile); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	exists, wanted := profile.UID != "", member.UID != "" && member.DeletionTimestamp == nil
	switch {
	case exists && profile.Spec.ClusterManager.Name != ManagerName:
		if wanted {
			r.events.Event(member, corev1.EventTypeWarning, "ClusterProfileTaken", "Publish", fmt.Sprintf(
				"ClusterProfile %s/%s belongs to %s. Delete it to have it published by %s.", r.Namespace, req.Name, profile.Spec.ClusterManager.Name, ManagerName))
		}
		return reconcile.Result{}, nil
	case exists && !wanted:
		return reconcile.Result{}, client.IgnoreNotFound(r.client.Delete(ctx, profile, client.Preconditions{UID: &profile.UID}))
	case !wanted, !exists && !meta.IsStatusConditionTrue(member.Status.Conditions, cluster.ConditionJoined):
		return reconcile.Result{}, nil
	}

	_, err := controllerutil.CreateOrUpdate(ctx, r.client, profile, func() error {
		profile.Labels = labels.Merge(member.Labels, labels.Set{inventory.LabelClusterManagerKey: ManagerName})
		profile.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(member, cluster.OwnerVersion.WithKind("MemberCluster"))}
		profile.Spec = inventory.ClusterProfileSpec{DisplayName: member.Name, ClusterManager: inventory.ClusterManager{Name: ManagerName}}
		return nil
	})
	if err != nil {
		return reconcile.Result{}, fmt.Errorf("publishing the ClusterProfile: %w", err)
	}
	healthy, recheck := health(&member.Status, r.UnhealthyThreshold, time.Now())
	healthy.ObservedGeneration = profile.Generation
	status := computeStatus(profile.Status, &member.Status, healthy)
	if !equality.Semantic.DeepEqual(status, profile.Status) {
		profile.Status = status
		if err := r.client.Status().Update(ctx, profile); err != nil {
			return reconcile.Result{}, fmt.Errorf("writing the ClusterProfile's status: %w", err)
		}
	}
	return reconcile.Result{RequeueAfter: recheck}, nil
}

// health also returns when its answer will change by time alone. The time of
// the last heartbeat is exact only once the cluster is not Reachable.
func health(member *cluster.MemberClusterStatus, threshold time.Duration, now time.Time) (c metav1.Condition, recheck time.Duration) {
	is := func(status metav1.ConditionStatus, reason, message string) metav1.Condition {
		return metav1.Condition{Type: inventory.ClusterConditionControlPlaneHealthy, Status: status, Reason: reason, Message: message}
	}
	agent := member.Agent()
	if agent == nil {
		return is(metav1.ConditionUnknown, "MemberAgentReportedNoStatus", "The member's agent has not reported."), 0
	}
	reported := meta.FindStatusCondition(agent.Conditions, cluster.ConditionHealthy)
	if reported != nil && meta.IsStatusConditionFalse(member.Conditions, cluster.ConditionReachable) {
		if recheck = agent.LastReceivedHeartbeat.Add(threshold).Sub(now); recheck <= 0 {
			return is(metav1.ConditionFalse, "MemberAgentHeartbeatLost", "The member's agent has stopped sending heartbeats."), 0
		}
	}
	switch {
	case reported == nil || reported.Status == metav1.ConditionUnknown:
		return is(metav1.ConditionUnknown, "MemberAgentReportedNoHealthInfo", "The member's agent has not reported on health."), recheck
	case reported.Status == metav1.ConditionFalse:
		return is(metav1.ConditionFalse, "MemberClusterAPIServerUnhealthy", reported.Message), recheck
	default:
		return is(metav1.ConditionTrue, "MemberClusterAPIServerHealthy", "The member's API server is ready."), recheck
	}
}

// computeStatus keeps the conditions and access providers that others have added.
func computeStatus(old inventory.ClusterProfileStatus, member *cluster.MemberClusterStatus, healthy metav1.Condition) inventory.ClusterProfileStatus {
	status := *old.DeepCopy()
	meta.SetStatusCondition(&status.Conditions, healthy)
	status.Version.Kubernetes = member.Properties[cluster.VersionProperty].Value

	properties := map[string]cluster.Property{}
	maps.Copy(properties, member.Properties)
	usage := member.ResourceUsage
	for prefix, list := range map[string]corev1.ResourceList{"total-": usage.Capacity, "allocatable-": usage.Allocatable, "available-": usage.Available} {
		for name, quantity := range list {
			properties[cluster.ResourcePropertyPrefix+prefix+string(name)] = cluster.Property{Value: quantity.String(), ObservationTime: usage.ObservationTime}
		}
	}
	status.Properties = nil
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if p := properties[name]; name != "" && len(name) <= maxPropertyName && p.Value != "" && len(p.Value) <= maxPropertyValue {
			status.Properties = append(status.Properties, inventory.Property{Name: name, Value: p.Value, LastObservedTime: p.ObservationTime})
		}
	}

	status.AccessProviders = slices.DeleteFunc(status.AccessProviders, func(p inventory.AccessProvider) bool { return p.Name == ManagerName })
	server := member.Properties[entrypointProperty].Value
	if u, err := url.ParseRequestURI(server); err == nil && u.Scheme == "https" && u.Host != "" && len(server) <= maxServer {
		status.AccessProviders = append(status.AccessProviders, inventory.AccessProvider{
			Name:    ManagerName,
			Cluster: inventory.Cluster{Server: server, CertificateAuthorityData: []byte(member.Properties[authorityProperty].Value)},
		})
	}
	return status
}
