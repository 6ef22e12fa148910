// Package membercluster admits members to the fleet, follows their heartbeats and
// sees them out. It is the only writer of a MemberCluster's status.
package membercluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/controllers/clusterprofile"
	"flotilla.dev/flotilla/pkg/controllers/kubefleet"
	"flotilla.dev/flotilla/pkg/recorder"
)

// Options configure the controller.
type Options struct {
	// ForceDeleteWait is how long a leave waits for the member's agent.
	ForceDeleteWait time.Duration
}

// CacheOptions keeps the manager from caching objects of built-in kinds that belong to no member.
func CacheOptions() map[client.Object]cache.ByObject {
	labelled, err := labels.NewRequirement(cluster.NameLabel, selection.Exists, nil)
	utilruntime.Must(err)
	ours := cache.ByObject{Label: labels.NewSelector().Add(*labelled)}
	return map[client.Object]cache.ByObject{
		&corev1.Namespace{}:     ours,
		&rbacv1.Role{}:          ours,
		&rbacv1.RoleBinding{}:   ours,
		&coordinationv1.Lease{}: ours,
	}
}

type reconciler struct {
	Options
	client     client.Client
	live       client.Reader
	events     recorder.Recorder
	heartbeats *heartbeats
}

// Setup adds the controller to a manager whose cache has CacheOptions.
func Setup(ctx context.Context, mgr manager.Manager, options Options) error {
	r := &reconciler{
		Options:    options,
		client:     mgr.GetClient(),
		live:       mgr.GetAPIReader(),
		events:     recorder.New(mgr),
		heartbeats: newHeartbeats(mgr.GetAPIReader()),
	}
	toMember := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []reconcile.Request {
		return []reconcile.Request{request(obj.GetLabels()[cluster.NameLabel])}
	})
	profiles, err := clusterprofile.Importers(mgr)
	if err := errors.Join(err, mgr.GetFieldIndexer().IndexField(ctx, &delivery.Membership{}, clusterIDField, joinedID)); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).
		For(&cluster.MemberCluster{}).
		Watches(&corev1.Namespace{}, toMember).
		Watches(&rbacv1.Role{}, toMember).
		Watches(&rbacv1.RoleBinding{}, toMember).
		Watches(&delivery.Membership{}, handler.EnqueueRequestsFromMapFunc(r.withAliases)).
		Watches(&coordinationv1.Lease{}, r.leaseHandler()).
		WatchesRawSource(source.Func(func(ctx context.Context, q queue) error {
			go r.heartbeats.watchDeadlines(ctx, func(name string) { q.Add(request(name)) })
			return nil
		})).
		WatchesRawSource(profiles).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 8,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 30*time.Second),
		}).
		Complete(r)
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func request(name string) reconcile.Request {
	return reconcile.Request{Name: name}
}

// leaseHandler notes heartbeats, and starts a pass only for those that change the status.
func (r *reconciler) leaseHandler() handler.EventHandler {
	note := func(obj client.Object, q queue) {
		// A member can edit its Lease's labels, so only the name says whose it is.
		if client.ObjectKeyFromObject(obj) == keyOf(obj.GetName()) && r.heartbeats.note(obj.(*coordinationv1.Lease), time.Now()) {
			q.Add(request(obj.GetName()))
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { note(e.Object, q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { note(e.ObjectNew, q) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { q.Add(request(e.Object.GetName())) },
	}
}

func (r *reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	member := &cluster.MemberCluster{}
	if err := r.client.Get(ctx, req.NamespacedName, member); err != nil {
		if apierrors.IsNotFound(err) {
			r.heartbeats.forget(req.Name)
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	step := r.stay
	if member.DeletionTimestamp != nil {
		step = r.leave
	}
	result, err := step(ctx, member)
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	return result, err
}

func (r *reconciler) stay(ctx context.Context, member *cluster.MemberCluster) (reconcile.Result, error) {
	err := r.editMetadata(ctx, member, func() {
		controllerutil.AddFinalizer(member, cluster.Finalizer)
		metav1.SetMetaDataLabel(&member.ObjectMeta, cluster.NameLabel, member.Name)
	})
	if err != nil {
		return reconcile.Result{}, err
	}
	admission, admitErr := r.admit(ctx, member)
	if apierrors.IsConflict(admitErr) {
		return reconcile.Result{}, admitErr
	}
	return reconcile.Result{}, errors.Join(admitErr, r.report(ctx, member, admission))
}

// report writes the status, if it has changed, from the given conditions and all that is known of the member.
func (r *reconciler) report(ctx context.Context, member *cluster.MemberCluster, conditions ...metav1.Condition) error {
	membership := &delivery.Membership{}
	if err := r.client.Get(ctx, keyOf(member.Name), membership); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the Membership: %w", err)
	}
	kubefleet.Outdate(&member.Status)
	f := facts{now: time.Now(), conditions: conditions, report: membership.Status}
	if ref := member.Spec.ClusterProfileRef; ref != nil {
		var outcome metav1.Condition
		f.imported, outcome = clusterprofile.Import(ctx, r.client, *ref)
		f.conditions = append(f.conditions, outcome)
	}
	if name, err := r.rightfulName(ctx, member, f.report.ClusterID); err != nil {
		return err
	} else if name != member.Name {
		f.alias = name
	}
	f.contact = r.heartbeats.judge(ctx, member, f.report.State != "", f.now)
	status := computeStatus(member, f)
	if equality.Semantic.DeepEqual(status, member.Status) {
		return nil
	}
	wasSilent := isSilent(&member.Status)
	member.Status = status
	if err := r.client.Status().Update(ctx, member); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	if !wasSilent && isSilent(&status) && member.DeletionTimestamp == nil {
		r.events.Event(member, corev1.EventTypeWarning, reasonHeartbeatLost, "Watch", reachable(f.contact).Message)
	}
	return nil
}

// editMetadata patches rather than updates, so that the user's spec stays as it was written.
func (r *reconciler) editMetadata(ctx context.Context, member *cluster.MemberCluster, edit func()) error {
	before := member.DeepCopy()
	edit()
	if equality.Semantic.DeepEqual(before.ObjectMeta, member.ObjectMeta) {
		return nil
	}
	if err := r.client.Patch(ctx, member, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("editing the finalizers and labels: %w", err)
	}
	return nil
}
