package properties

import (
	"maps"
	"math"
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"flotilla.dev/flotilla/apis/delivery"
)

// materialShare is the part of the allocatable amount by which the available one must move to be sent at once.
const materialShare = 0.02

// shape is a list of resources, stored once for all the pods or nodes that have it.
type shape = unique.Handle[string]

type nodeShape struct{ capacity, allocatable shape }

func shapeOf(list corev1.ResourceList) shape {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(list)) {
		quantity := list[name]
		text.WriteString(string(name) + "=" + quantity.String() + "\n")
	}
	return unique.Make(text.String())
}

func nodeShapeOf(node *corev1.Node) nodeShape {
	return nodeShape{shapeOf(node.Status.Capacity), shapeOf(node.Status.Allocatable)}
}

// podShapeOf counts what the scheduler does: init containers, sidecars, overhead, a resize in progress and the pod's slot.
func podShapeOf(pod *corev1.Pod) shape {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return shapeOf(requests)
}

func addShape(sum corev1.ResourceList, s shape, times int64) {
	for line := range strings.Lines(s.Value()) {
		name, amount, _ := strings.Cut(strings.TrimSpace(line), "=")
		if quantity, err := resource.ParseQuantity(amount); err == nil {
			quantity.Mul(times)
			quantity.Add(sum[corev1.ResourceName(name)])
			sum[corev1.ResourceName(name)] = quantity
		}
	}
}

// sumResources covers every resource that a node has.
func sumResources(nodes map[nodeShape]int64, pods map[shape]int64) map[corev1.ResourceName]delivery.Amounts {
	capacity, allocatable, requested := corev1.ResourceList{}, corev1.ResourceList{}, corev1.ResourceList{}
	for node, n := range nodes {
		addShape(capacity, node.capacity, n)
		addShape(allocatable, node.allocatable, n)
	}
	for pod, n := range pods {
		addShape(requested, pod, n)
	}
	sums := map[corev1.ResourceName]delivery.Amounts{}
	// A cluster with no nodes has none of these, which differs from not knowing.
	for _, name := range slices.AppendSeq([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}, maps.Keys(capacity)) {
		available := allocatable[name].DeepCopy()
		available.Sub(requested[name])
		sums[name] = delivery.Amounts{
			Capacity: amountOf(name, capacity[name]), Allocatable: amountOf(name, allocatable[name]), Available: amountOf(name, available),
		}
	}
	return sums
}

// amountOf spells equal quantities alike, however their parts were spelled.
func amountOf(name corev1.ResourceName, q resource.Quantity) delivery.Amount {
	switch {
	case q.Sign() <= 0:
		return "0"
	case name == corev1.ResourceCPU && q.CmpInt64(math.MaxInt64/1000) < 0:
		return delivery.Amount(resource.NewMilliQuantity(q.MilliValue(), resource.DecimalSI).String())
	case q.CmpInt64(math.MaxInt64) >= 0:
		q.Set(math.MaxInt64)
	}
	format := resource.DecimalSI
	if name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
		format = resource.BinarySI
	}
	return delivery.Amount(resource.NewQuantity(q.Value(), format).String())
}

// differMaterially ignores the small moves that every pod's start and end makes.
func differMaterially(reported, current map[corev1.ResourceName]delivery.Amounts) bool {
	return !maps.EqualFunc(reported, current, func(a, b delivery.Amounts) bool {
		return a.Capacity == b.Capacity && a.Allocatable == b.Allocatable && (a.Available == "0") == (b.Available == "0") &&
			math.Abs(approximate(a.Available)-approximate(b.Available)) <= materialShare*approximate(b.Allocatable)
	})
}

func approximate(amount delivery.Amount) float64 {
	quantity, _ := resource.ParseQuantity(string(amount))
	return quantity.AsApproximateFloat64()
}
