package main

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	appsv1apply "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
)

const (
	runLabel   = "bench.flotilla.dev/run"
	batchLabel = "bench.flotilla.dev/batch"

	appName = "app"
	image   = "registry.k8s.io/pause:3.10"
	smallKB = 1
	largeKB = 5

	placementKind = "ClusterResourcePlacement"
)

var vocabulary = func() (words [400]string) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range words {
		for range 3 + random.IntN(7) {
			words[i] += string(rune('a' + random.IntN(26)))
		}
	}
	return words
}()

// text is words drawn at random, the same for the same seed.
func text(seed string, kb int) string {
	random := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed))))
	var s strings.Builder
	for s.Len() < kb*1000 {
		s.WriteString(vocabulary[random.IntN(len(vocabulary))] + " ")
	}
	return s.String()[:kb*1000]
}

// batch is some apps, each in a namespace and with a placement of its own name.
type batch struct {
	*bench
	names    []string
	labels   map[string]string
	selector string
	tracker  *tracker
	// kb is the size of each ConfigMap, and edits how often each app's has been edited.
	kb    int
	edits []int

	policy   func(i int) *placement.Policy
	strategy placement.ApplyStrategy
	// amend, if set, has the last word on each placement.
	amend func(*placement.PlacementSpec)
	// width is how many clusters each placement must reach.
	width int
}

func (b *bench) newBatch(name string, n int) *batch { return b.newBatchOf(b.id, name, n) }

func (b *bench) newBatchOf(run, name string, n int) *batch {
	a := &batch{
		bench: b, kb: smallKB, edits: make([]int, n), width: len(b.sites),
		labels:   map[string]string{runLabel: run, batchLabel: run + "-" + name},
		selector: batchLabel + "=" + run + "-" + name,
		policy:   func(int) *placement.Policy { return &placement.Policy{PlacementType: placement.PickAll} },
		strategy: placement.ApplyStrategy{Type: placement.ServerSideApply},
	}
	for i := range n {
		a.names = append(a.names, fmt.Sprintf("bench-%s-%s-%d", run, name, i))
	}
	return a
}

// watched opens the watch of the placements, which lasts until its tracker is stopped.
func (a *batch) watched() *batch {
	a.tracker = a.follow(a.hub, placementsPath, a.selector)
	return a
}

func (a *batch) pairs() int { return len(a.names) * a.width }

func (a *batch) meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: a.labels}
}

func (a *batch) apply(s *site, object runtime.ApplyConfiguration) {
	a.check(s.Apply(a.ctx, object, client.ForceOwnership))
}

func (a *batch) content(i int, name string) string {
	return text(fmt.Sprint(a.id, a.names[i], name, a.edits[i]), a.kb)
}

func (a *batch) writeConfigMap(s *site, i int, name, content string) {
	a.apply(s, corev1apply.ConfigMap(name, a.names[i]).WithLabels(a.labels).WithData(map[string]string{"text": content}))
}

func (a *batch) writeNamespace(s *site, i int) {
	a.apply(s, corev1apply.Namespace(a.names[i]).WithLabels(a.labels))
}

func (a *batch) writeApp(s *site, i int) {
	a.writeNamespace(s, i)
	a.writeConfigMap(s, i, appName, a.content(i, appName))
	pods := map[string]string{"app": appName}
	a.apply(s, appsv1apply.Deployment(appName, a.names[i]).WithSpec(appsv1apply.DeploymentSpec().
		WithReplicas(0).WithSelector(metav1apply.LabelSelector().WithMatchLabels(pods)).
		WithTemplate(corev1apply.PodTemplateSpec().WithLabels(pods).WithSpec(corev1apply.PodSpec().
			WithContainers(corev1apply.Container().WithName(appName).WithImage(image))))))
}

// onEach calls do for each app on each of the sites.
func (a *batch) onEach(sites []*site, do func(s *site, i int)) {
	a.each(parallelism, len(sites)*len(a.names), func(n int) { do(sites[n%len(sites)], n/len(sites)) })
}

// prepared puts the apps on the hub, and watches for their placements.
func (a *batch) prepared() *batch {
	a.onEach([]*site{a.hub}, a.writeApp)
	return a.watched()
}

// newBulk puts one namespace of ConfigMaps on the hub, and watches for its placement.
func (b *bench) newBulk(name string, configMaps, kb int) *batch {
	a := b.newBatch(name, 1)
	a.kb = kb
	a.writeNamespace(b.hub, 0)
	b.each(parallelism, configMaps, func(n int) {
		name := appName
		if n > 0 {
			name += "-" + strconv.Itoa(n)
		}
		a.writeConfigMap(b.hub, 0, name, a.content(0, name))
	})
	return a.watched()
}

func (a *batch) createPlacement(i int) {
	p := &placement.ClusterResourcePlacement{
		ObjectMeta: a.meta("", a.names[i]),
		Spec: placement.PlacementSpec{
			ResourceSelectors: []placement.ResourceSelector{{Version: "v1", Kind: "Namespace", Name: a.names[i]}},
			Policy:            a.policy(i),
			Strategy: placement.Strategy{
				RollingUpdate: &placement.RollingUpdateConfig{MaxUnavailable: new(intstr.FromString("100%"))},
				ApplyStrategy: &a.strategy,
			},
		},
	}
	if a.amend != nil {
		a.amend(&p.Spec)
	}
	a.check(a.hub.Create(a.ctx, p))
}

func (a *batch) done(s state) bool {
	last := placement.ConditionAvailable
	if a.strategy.ReportsDiff() {
		last = placement.ConditionDiffReported
	}
	return is(placementKind+last)(s) && s.Status.ObservedResourceIndex != "" &&
		max(len(s.Status.PlacementStatuses), s.Status.Summary.Picked) == a.width
}

func (a *batch) placeOne(i int) {
	a.createPlacement(i)
	a.tracker.await("available", a.names[i], a.done)
}

func (a *batch) placeAll() {
	a.each(parallelism, len(a.names), a.createPlacement)
	a.tracker.awaitAll("available", a.names, a.done)
}

func (a *batch) changeConfigMap(i int) {
	a.edits[i]++
	a.writeConfigMap(a.hub, i, appName, a.content(i, appName))
}

// edit changes the apps from first up to end, and waits until each is available at a new resource index.
func (a *batch) edit(first, end int) {
	names, old := a.names[first:end], map[string]string{}
	for _, name := range names {
		old[name] = a.tracker.state(name).Status.ObservedResourceIndex
	}
	a.each(parallelism, len(names), func(n int) { a.changeConfigMap(first + n) })
	a.tracker.awaitAll("available at a new index", names, func(s state) bool {
		return a.done(s) && s.Status.ObservedResourceIndex != old[s.Metadata.Name]
	})
}

// verify ends the run unless the members hold what the status vouched for.
func (a *batch) verify() {
	current := 0
	for _, s := range a.sites {
		var list corev1.ConfigMapList
		a.check(s.List(a.ctx, &list, client.MatchingLabels(a.labels), client.MatchingFields{"metadata.name": appName}))
		for _, c := range list.Items {
			if c.Data["text"] == a.content(slices.Index(a.names, c.Namespace), appName) {
				current++
			}
		}
	}
	if current != a.pairs() {
		a.fail(fmt.Errorf("the placements with %s are available, but the members hold %d current ConfigMaps of %d", a.selector, current, a.pairs()))
	}
}

// measurePlacing takes the floor's control off, so it is for apps.
func (a *batch) measurePlacing(name string) *window {
	defer a.verify()
	return a.measure(name, control{members: scaled(a.floorControl, a.floorApps.pairs(), a.pairs())}, a.placeAll)
}

func (a *batch) measureEditing(name string) *window {
	defer a.verify()
	return a.measure(name, control{}, func() { a.edit(0, len(a.names)) })
}
