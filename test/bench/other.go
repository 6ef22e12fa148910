package main

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
)

func (b *bench) manyObjects() {
	a := b.newBulk("objects", b.objects, smallKB)
	defer a.tracker.stop()
	b.measure("objects: create", control{}, a.placeAll)
	a.measureEditing("objects: edit one")
}

func (b *bench) manyPlacements() {
	a := b.newBatch("many", b.many).prepared()
	defer a.tracker.stop()
	a.width, a.policy = 1, func(int) *placement.Policy {
		return &placement.Policy{PlacementType: placement.PickFixed, ClusterNames: b.clusterNames[:1]}
	}
	a.measurePlacing("many: create")
	a.measureEditing("many: edit")
}

func (b *bench) overrides() {
	a := b.newBatch("overrides", b.apps).prepared()
	defer a.tracker.stop()
	a.onEach([]*site{b.hub}, func(hub *site, i int) {
		b.check(hub.Create(b.ctx, &placement.ResourceOverride{
			ObjectMeta: a.meta(a.names[i], appName),
			Spec: placement.ResourceOverrideSpec{
				Placement:         &placement.PlacementReference{Name: a.names[i]},
				ResourceSelectors: []placement.NamedResource{{Version: "v1", Kind: "ConfigMap", Name: appName}},
				Policy:            perClusterValue,
			},
		}))
	})
	a.measurePlacing("overrides: create")
	a.measureEditing("overrides: edit")
	var sample corev1.ConfigMap
	if b.check(b.sites[0].Get(b.ctx, client.ObjectKey{Namespace: a.names[0], Name: appName}, &sample)) && !slices.Contains(b.clusterNames, sample.Data["cluster"]) {
		b.fail(fmt.Errorf("the override in %s did not reach the member", a.names[0]))
	}
}

var perClusterValue = placement.OverridePolicy{OverrideRules: []placement.OverrideRule{{
	ClusterSelector:    &placement.ClusterSelector{ClusterSelectorTerms: []placement.ClusterSelectorTerm{}},
	JSONPatchOverrides: []placement.JSONPatch{{Op: "add", Path: "/data/cluster", Value: &apiextensionsv1.JSON{Raw: []byte(`"${MEMBER-CLUSTER-NAME}"`)}}},
}}}

// measureDrift changes every ConfigMap on the members, waits until the hub lists each, and leaves it so.
func (a *batch) measureDrift(name string) {
	a.measure(name+": drift", control{}, func() {
		a.onEach(a.sites, func(s *site, i int) { a.writeConfigMap(s, i, appName, "drifted") })
		a.tracker.awaitAll("reported to differ", a.names, func(s state) bool {
			reported := 0
			for _, c := range s.Status.PlacementStatuses {
				if slices.Contains(slices.Concat(c.DiffedPlacements, c.DriftedPlacements), struct{ Kind string }{"ConfigMap"}) {
					reported++
				}
			}
			return reported == a.width
		})
	})
	a.measureIdle(name + ": idle")
}

func (b *bench) reportDiff() {
	a := b.newBatch("report-diff", b.apps).prepared()
	defer a.tracker.stop()
	a.strategy.Type = placement.ReportDiff
	a.onEach(b.sites, a.writeApp)
	b.measure("report-diff: create", control{}, a.placeAll)
	a.measureDrift("report-diff")
}

func (b *bench) ifNotDrifted() {
	a := b.newBatch("if-not-drifted", b.apps).prepared()
	defer a.tracker.stop()
	a.strategy.WhenToApply = placement.ApplyIfNotDrifted
	a.measurePlacing("if-not-drifted: create")
	a.measureEditing("if-not-drifted: edit")
	a.measureDrift("if-not-drifted")
}

// churnStatus changes a condition that says nothing of health, and that the deployment controller leaves alone.
func (b *bench) churnStatus() {
	a := b.newBatch("churn", 1).prepared()
	defer a.tracker.stop()
	a.placeAll()
	b.measure("churn", control{}, func() {
		b.each(len(b.sites), len(b.sites), func(member int) {
			tick := time.Tick(time.Second / time.Duration(b.churnRate))
			for end := time.Now().Add(b.churn); b.ok() && (<-tick).Before(end); {
				patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Churning","status":"True","message":"%d"}]}}`, time.Now().UnixNano())
				b.check(b.sites[member].Status().Patch(b.ctx, &appsv1.Deployment{ObjectMeta: a.meta(a.names[0], appName)}, client.RawPatch(types.StrategicMergePatchType, patch)))
			}
		})
	})
}

// amidst fills a namespace that nothing selects while an app is placed, and then places more apps.
func (b *bench) amidst(name string, s *site, n int, object func(namespace, name string) client.Object) {
	first, filler := b.newBatch(name+"-first", 1).prepared(), b.newBatch(name+"-filler", 1)
	first.placeAll()
	first.tracker.stop()
	filler.writeNamespace(s, 0)
	b.measure(name+": fill", control{}, func() {
		var made atomic.Int64
		defer b.showProgress("made", n, func() int { return int(made.Load()) })()
		b.each(parallelism, n, func(i int) {
			b.check(s.Create(b.ctx, object(filler.names[0], "filler-"+strconv.Itoa(i))))
			made.Add(1)
		})
	})
	a := b.newBatch(name, b.apps).prepared()
	defer a.tracker.stop()
	a.measurePlacing(name + ": create")
}

func (b *bench) unselectedSecrets() {
	b.amidst("secrets", b.hub, b.secrets, func(namespace, name string) client.Object {
		secret := &corev1.Secret{StringData: map[string]string{"text": text(name, smallKB)}}
		secret.Namespace, secret.Name = namespace, name
		return secret
	})
}

// manyPods binds the pods to a node that does not exist: they count as placed, and never run.
func (b *bench) manyPods() {
	b.amidst("pods", b.sites[0], b.pods, func(namespace, name string) client.Object {
		requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("16Mi")}
		pod := &corev1.Pod{Spec: corev1.PodSpec{
			NodeName:   "bench-" + b.id,
			Containers: []corev1.Container{{Name: appName, Image: image, Resources: corev1.ResourceRequirements{Requests: requests}}},
		}}
		pod.Namespace, pod.Name = namespace, name
		return pod
	})
}

func (b *bench) besideObjects() {
	b.beside("beside", b.newBulk("beside-large", b.objects, smallKB), b.newBatch("beside-small", 2*b.sampleCount(10)).prepared())
}

// beside places half of the small ones alone, and the others in turn for as long as the large one is under way.
func (b *bench) beside(name string, large, small *batch) {
	defer large.tracker.stop()
	defer small.tracker.stop()
	half := len(small.names) / 2
	alone := b.sample(half, small.placeOne)
	var during []float64
	var largeSeconds float64
	b.measure(name, control{}, func() {
		var placing sync.WaitGroup
		defer placing.Wait()
		placing.Go(func() { largeSeconds = timed(large.placeAll) })
		for i := half; i < len(small.names) && b.ok(); i++ {
			if b.pause(); i > half && large.done(large.tracker.state(large.names[0])) {
				return
			}
			during = append(during, timed(func() { small.placeOne(i) }))
		}
	})
	b.row("One large placement beside small ones", largeSeconds, "s", noTarget)
	b.p90Row("· a small one, alone", alone, noTarget)
	b.p90Row("· a small one, meanwhile", during, noTarget)
}

// deleteAll ends when the namespaces have gone from the members. Deleting the floor's is its control.
func (b *bench) deleteAll() {
	measure := func(name string, a *batch, c control, remove func()) *window {
		var trackers []*tracker
		for _, s := range b.sites {
			t := b.follow(s, namespacesPath, a.selector)
			defer t.stop()
			trackers = append(trackers, t)
		}
		return b.measure(name, c, func() {
			remove()
			for _, t := range trackers {
				t.awaitAll("gone from a member", a.names, gone)
			}
		})
	}
	direct, a := b.floorApps, b.placed
	floor := measure("delete: floor", direct, control{}, func() {
		direct.onEach(b.sites, func(s *site, i int) {
			b.check(s.Delete(b.ctx, &corev1.Namespace{ObjectMeta: direct.meta("", direct.names[i])}))
		})
	})
	w := measure("delete", a, control{members: floor.Members.others}, func() {
		a.onEach([]*site{b.hub}, func(hub *site, i int) {
			b.check(hub.Delete(b.ctx, &placement.ClusterResourcePlacement{ObjectMeta: a.meta("", a.names[i])}))
		})
		a.tracker.awaitAll("gone", a.names, gone)
	})
	b.row(fmt.Sprintf("Delete %d placements, until their namespaces are gone", b.apps), w.Seconds/floor.Seconds, "× deleting them directly", noTarget)
}
