// Package clusterprofile speaks the Cluster Inventory API. It publishes members as
// ClusterProfiles and picks as PlacementDecisions, and reads other managers' profiles.
// Each part starts when its CRD is installed.
package clusterprofile

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"flotilla.dev/flotilla/pkg/recorder"
)

// ManagerName marks what Flotilla publishes.
const ManagerName = "Flotilla"

const (
	profileKind  = "ClusterProfile"
	decisionKind = "PlacementDecision"
)

// Options configure the publishing.
type Options struct {
	// Namespace holds the profiles, and the decisions of ClusterResourcePlacements.
	Namespace string
	// UnhealthyThreshold is how long a member that is not Reachable may be silent before its profile says so.
	UnhealthyThreshold time.Duration
}

// Setup adds the publishing controllers. The manager's cache must index ClusterBindings by name.
func Setup(mgr manager.Manager, options Options) error {
	if err := inventory.AddToScheme(mgr.GetScheme()); err != nil {
		return err
	}
	add := func(name string, r reconcile.Reconciler, events source.Source) error {
		c, err := controller.New(name, mgr, controller.Options{Reconciler: r, MaxConcurrentReconciles: 4})
		if err != nil {
			return err
		}
		return c.Watch(events)
	}
	p := &profiles{Options: options, client: mgr.GetClient(), events: recorder.New(mgr)}
	d := &decisions{namespace: options.Namespace, client: mgr.GetClient()}
	return errors.Join(add("clusterprofile", p, p.sources(mgr)), add("placementdecision", d, d.sources(mgr)))
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func watch(mgr manager.Manager, kind client.Object, h handler.EventHandler, filters ...predicate.Predicate) source.Source {
	return source.Kind(mgr.GetCache(), kind, h, filters...)
}

// whenServed holds sources back until the hub serves a kind, without holding up the manager.
func whenServed(mgr manager.Manager, kind string, sources ...source.Source) source.Source {
	var served wait.ConditionWithContextFunc = func(context.Context) (bool, error) {
		_, err := mgr.GetRESTMapper().RESTMapping(inventory.GroupVersion.WithKind(kind).GroupKind(), inventory.GroupVersion.Version)
		return err == nil, nil
	}
	return source.Func(func(ctx context.Context, q queue) error {
		go func() {
			if wait.PollUntilContextCancel(ctx, 10*time.Second, true, served) != nil {
				return
			}
			for _, s := range sources {
				if err := s.Start(ctx, q); err != nil {
					mgr.GetLogger().Error(err, "Cannot start a watch", "for", kind)
				}
			}
		}()
		return nil
	})
}

func request(namespace, name string) reconcile.Request {
	return reconcile.Request{Namespace: namespace, Name: name}
}
