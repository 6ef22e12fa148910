package replicas

import (
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// Resources are amounts in thousandths. As whole floats they are exact, and cannot wrap around.
type Resources map[corev1.ResourceName]float64

// ResourcesOf converts quantities.
func ResourcesOf(list corev1.ResourceList) Resources {
	if len(list) == 0 {
		return nil
	}
	r := make(Resources, len(list))
	for name, amount := range list {
		r[name] = math.Round(amount.AsApproximateFloat64() * 1000)
	}
	return r
}

// requestsOf returns what a pod takes of a cluster. A limit stands in for a missing request, as it will on the pod.
func requestsOf(spec corev1.PodSpec) Resources {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			requests := corev1.ResourceList{}
			maps.Copy(requests, c.Resources.Limits)
			maps.Copy(requests, c.Resources.Requests)
			containers[i].Resources.Requests = requests
		}
	}
	demand := Resources{corev1.ResourcePods: 1000}
	maps.Copy(demand, ResourcesOf(resourcehelper.PodRequests(&corev1.Pod{Spec: spec}, resourcehelper.PodResourcesOptions{})))
	return demand
}

// plus returns the sum with n times the other.
func (r Resources) plus(other Resources, n int32) Resources {
	if n == 0 {
		return r
	}
	sum := make(Resources, len(r))
	maps.Copy(sum, r)
	for name, amount := range other {
		sum[name] += amount * float64(n)
	}
	return sum
}

// fit returns how many times a demand fits.
func (r Resources) fit(demand Resources) int32 {
	n := float64(math.MaxInt32)
	for name, amount := range demand {
		if amount > 0 {
			n = min(n, r[name]/amount)
		}
	}
	if n > 0 { // which NaN is not
		return int32(n)
	}
	return 0
}
