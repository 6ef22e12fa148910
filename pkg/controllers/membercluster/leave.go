package membercluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/payload"
)

const (
	// namespacePatience bounds a forced leave's wait for the namespace, which
	// any unavailable API group can keep from going.
	namespacePatience = 30 * time.Second
	// kubeFleetProfileFinalizer is on MemberClusters that KubeFleet once managed.
	kubeFleetProfileFinalizer = "kubernetes-fleet.io/cluster-profile-cleanup"
)

// leave asks the agent to stop, deletes the member's namespace, and lets the
// MemberCluster go. It orders no removal, so what was placed stays.
func (r *reconciler) leave(ctx context.Context, member *cluster.MemberCluster) (reconcile.Result, error) {
	if !controllerutil.ContainsFinalizer(member, cluster.Finalizer) {
		return reconcile.Result{}, nil
	}
	namespace := &corev1.Namespace{}
	if err := r.client.Get(ctx, client.ObjectKey{Name: delivery.MemberNamespace(member.Name)}, namespace); err != nil {
		if client.IgnoreNotFound(err) != nil {
			return reconcile.Result{}, fmt.Errorf("reading the member's namespace: %w", err)
		}
		return reconcile.Result{}, r.release(ctx, member)
	}
	forceAt := member.DeletionTimestamp.Add(r.ForceDeleteWait)
	if member.Annotations[cluster.ForceLeaveAnnotation] == "true" {
		forceAt = member.DeletionTimestamp.Time
	}
	if namespace.DeletionTimestamp == nil {
		return r.awaitAgent(ctx, member, namespace, forceAt)
	}
	if err := r.freeLease(ctx, member, namespace); err != nil {
		return reconcile.Result{}, err
	}
	remaining := max(time.Until(forceAt), time.Until(namespace.DeletionTimestamp.Add(namespacePatience)))
	if remaining <= 0 {
		return reconcile.Result{}, r.release(ctx, member)
	}
	return reconcile.Result{RequeueAfter: remaining}, r.report(ctx, member, closing(namespace)...)
}

// freeLease keeps a member from holding its namespace by a finalizer on the one object whose metadata it may write.
func (r *reconciler) freeLease(ctx context.Context, member *cluster.MemberCluster, namespace *corev1.Namespace) error {
	if !slices.ContainsFunc(namespace.Status.Conditions, func(c corev1.NamespaceCondition) bool {
		return c.Type == corev1.NamespaceFinalizersRemaining && c.Status == corev1.ConditionTrue
	}) {
		return nil
	}
	lease := &coordinationv1.Lease{Namespace: namespace.Name, Name: member.Name}
	err := r.client.Patch(ctx, lease, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)), client.DisableReadYourWritesConsistency)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("clearing the finalizers of the member's Lease: %w", err)
	}
	return nil
}

func (r *reconciler) awaitAgent(ctx context.Context, member *cluster.MemberCluster, namespace *corev1.Namespace, forceAt time.Time) (reconcile.Result, error) {
	membership := &delivery.Membership{}
	if err := r.client.Get(ctx, keyOf(member.Name), membership); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("reading the Membership: %w", err)
	}
	acknowledged := membership.Status.State == delivery.Left
	if remaining := time.Until(forceAt); !acknowledged && remaining > 0 {
		admission, err := r.admit(ctx, member)
		err = errors.Join(err, r.report(ctx, member, admission, condition(cluster.ConditionLeaving, metav1.ConditionTrue, "WaitingForAgent", fmt.Sprintf(
			"Waiting for the member's agent to stop applying, until %s. To go on without it, annotate the MemberCluster with %s=true.",
			forceAt.UTC().Format(time.RFC3339), cluster.ForceLeaveAnnotation))))
		if err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{RequeueAfter: remaining}, nil
	}

	bindings := &delivery.ClusterBindingList{}
	if err := r.client.List(ctx, bindings, client.InNamespace(namespace.Name), client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, fmt.Errorf("listing the member's bindings: %w", err)
	}
	if err := r.report(ctx, member, closing(namespace)...); err != nil {
		return reconcile.Result{}, err
	}
	if err := r.client.Delete(ctx, namespace); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("deleting the member's namespace: %w", err)
	}
	eventType, reason, how := corev1.EventTypeNormal, "Left", "The cluster left the fleet."
	if !acknowledged {
		eventType, reason, how = corev1.EventTypeWarning, "LeaveForced", "The cluster was removed without an answer from its agent."
	}
	r.events.Event(member, eventType, reason, "Leave", how+" "+leftBehind(bindings.Items, membership.Status.Orphans))
	return reconcile.Result{}, nil
}

func closing(namespace *corev1.Namespace) []metav1.Condition {
	message := "Waiting for namespace " + namespace.Name + " to be deleted."
	for _, c := range namespace.Status.Conditions {
		if c.Status == corev1.ConditionTrue {
			message += " " + c.Message + "."
		}
	}
	return []metav1.Condition{
		condition(cluster.ConditionReadyToJoin, metav1.ConditionFalse, reasonNotReadyToJoin, "The cluster is leaving the fleet."),
		condition(cluster.ConditionLeaving, metav1.ConditionTrue, "WaitingForNamespace", message),
	}
}

// leftBehind names the placements whose objects stay on the member.
func leftBehind(bindings []delivery.ClusterBinding, orphans []delivery.Orphans) string {
	var placements []string
	for _, b := range bindings {
		if b.Spec.Content != nil && !b.Spec.ApplyStrategy.ReportsDiff() && b.Status.State != delivery.Removed {
			placements = append(placements, b.Spec.Placement.String())
		}
	}
	for _, o := range orphans {
		placements = append(placements, o.Placement.String())
	}
	slices.Sort(placements)
	placements = slices.Compact(placements)
	if len(placements) == 0 {
		return "No placement had objects there."
	}
	return fmt.Sprintf("The objects of these placements (%d) stay there: %s.", len(placements), strings.Join(placements, ", "))
}

// release revokes the member's access itself, as the garbage collector may be late, or told to orphan.
func (r *reconciler) release(ctx context.Context, member *cluster.MemberCluster) error {
	for _, namespace := range []string{payload.Namespace, delivery.MemberNamespace(member.Name)} {
		err := r.client.Delete(ctx, roleBindingIn(namespace, member.Name), client.DisableReadYourWritesConsistency)
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("revoking the member's access: %w", err)
		}
	}
	r.heartbeats.forget(member.Name)
	return client.IgnoreNotFound(r.editMetadata(ctx, member, func() {
		controllerutil.RemoveFinalizer(member, cluster.Finalizer)
		controllerutil.RemoveFinalizer(member, kubeFleetProfileFinalizer)
	}))
}
