package properties

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"flotilla.dev/flotilla/apis/delivery"
)

type sums = map[corev1.ResourceName]delivery.Amounts

func list(pairs ...string) corev1.ResourceList {
	resources := corev1.ResourceList{}
	for _, pair := range pairs {
		name, amount, _ := strings.Cut(pair, "=")
		resources[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return resources
}

func container(requests ...string) corev1.Container {
	return corev1.Container{Resources: corev1.ResourceRequirements{Requests: list(requests...)}}
}

func amounts(capacity, allocatable, available delivery.Amount) delivery.Amounts {
	return delivery.Amounts{Capacity: capacity, Allocatable: allocatable, Available: available}
}

func TestSumResources(t *testing.T) {
	sidecar := container("cpu=100m")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	none := amounts("0", "0", "0")
	tests := map[string]struct {
		node corev1.ResourceList
		pod  corev1.PodSpec
		want sums
	}{
		"the largest init container, sidecars and overhead count": {
			node: list("cpu=4", "pods=10"),
			pod: corev1.PodSpec{
				InitContainers: []corev1.Container{sidecar, container("cpu=1")},
				Containers:     []corev1.Container{container("cpu=500m")},
				Overhead:       list("cpu=50m"),
			},
			want: sums{"cpu": amounts("8", "8", "4550m"), "pods": amounts("20", "20", "17"), "memory": none},
		},
		"available stops at zero": {
			node: list("example.com/gpu=1"),
			pod:  corev1.PodSpec{Containers: []corev1.Container{container("example.com/gpu=1", "example.com/unknown=1")}},
			want: sums{"example.com/gpu": amounts("2", "2", "0"), "cpu": none, "memory": none},
		},
		"any spelling and size fits the schema": {
			node: list("cpu=1e30", "memory=1073741824"),
			want: sums{"cpu": amounts("9223372036854775807", "9223372036854775807", "9223372036854775807"), "memory": amounts("2Gi", "2Gi", "2Gi")},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			node := nodeShapeOf(&corev1.Node{Status: corev1.NodeStatus{Capacity: tc.node, Allocatable: tc.node}})
			got := sumResources(map[nodeShape]int64{node: 2}, map[shape]int64{podShapeOf(&corev1.Pod{Spec: tc.pod}): 3})
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("sums for 2 nodes and 3 pods (-want +got):\n%s", diff)
			}
		})
	}
}

func TestWorthSending(t *testing.T) {
	reported := sums{"cpu": amounts("100", "100", "1")}
	tests := map[string]struct {
		current  delivery.Amounts
		after    time.Duration
		wantSent bool
	}{
		"a small move waits":        {current: amounts("100", "100", "2")},
		"but not for ever":          {current: amounts("100", "100", "2"), after: catchUpAfter, wantSent: true},
		"a large move does not":     {current: amounts("100", "100", "4"), wantSent: true},
		"nor does running out":      {current: amounts("100", "100", "0"), wantSent: true},
		"nor any change of a total": {current: amounts("101", "100", "1"), wantSent: true},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			c, current, start := &Collector{}, sums{"cpu": tc.current}, time.Unix(1, 0)
			c.worthSending(reported, current, start)
			if sent := cmp.Equal(current, c.worthSending(reported, current, start.Add(tc.after))); sent != tc.wantSent {
				t.Errorf("sent = %v, want %v", sent, tc.wantSent)
			}
		})
	}
}

func TestCustomProperties(t *testing.T) {
	tests := map[string]struct {
		key, value  string
		want        map[string]delivery.PropertyValue
		wantProblem string
	}{
		"a domain":          {key: "example.com_cost_per_hour", value: "3\n", want: map[string]delivery.PropertyValue{"example.com/cost_per_hour": "3"}},
		"no domain":         {key: "cost_per_hour", value: "3", want: map[string]delivery.PropertyValue{"cost_per_hour": "3"}},
		"no name":           {key: "example.com_", value: "3", wantProblem: "write a name as"},
		"a built-in":        {key: "kubernetes-fleet.io_node-count", value: "3", wantProblem: "built in"},
		"a resource amount": {key: "resources.kubernetes-fleet.io_total-cpu", value: "3", wantProblem: "built in"},
		"too long":          {key: "note", value: strings.Repeat("x", delivery.MaxPropertyLength+1), wantProblem: "bytes"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got, problems := customProperties(map[string]string{tc.key: tc.value})
			if diff := cmp.Diff(tc.want, got, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("properties (-want +got):\n%s", diff)
			}
			if said := strings.Join(problems, ""); !strings.Contains(said, tc.wantProblem) || (said == "") != (tc.wantProblem == "") {
				t.Errorf("problems = %q, want %q", problems, tc.wantProblem)
			}
		})
	}
}

func TestCustomPropertiesLeaveRoomForTheBuiltIn(t *testing.T) {
	data := map[string]string{}
	for i := range delivery.MaxProperties {
		data[fmt.Sprint("p", i)] = "1"
	}
	if got, problems := customProperties(data); len(got)+len(builtIn) != delivery.MaxProperties || len(problems) != len(builtIn) {
		t.Errorf("got %d properties and the problems %q", len(got), problems)
	}
}

// podPages serves total pods of a hundred shapes, and fails at the page that starts with failAt.
func podPages(total, failAt int) *tracker[*corev1.Pod, shape] {
	return newTracker(&cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (apiruntime.Object, error) {
		from, _ := strconv.Atoi(options.Continue)
		if from == failAt {
			return nil, errors.New("the continue token has expired")
		}
		page, to := &corev1.PodList{}, min(from+int(options.Limit), total)
		for i := from; i < to; i++ {
			page.Items = append(page.Items, corev1.Pod{
				UID:  types.UID(strconv.Itoa(i)),
				Spec: corev1.PodSpec{Containers: []corev1.Container{container(fmt.Sprintf("cpu=%dm", i%100))}},
			})
		}
		if to < total {
			page.Continue = strconv.Itoa(to)
		}
		return page, nil
	}}, podShapeOf, func() {}, false)
}

func TestListCountsEveryPageOrNone(t *testing.T) {
	const total = 2*pageSize + 1
	if values, _, err := podPages(total, -1).list(t.Context()); err != nil || len(values) != total {
		t.Errorf("listed %d pods, %v; want %d", len(values), err, total)
	}
	if values, _, err := podPages(total, pageSize).list(t.Context()); err == nil || len(values) != 0 {
		t.Errorf("a failed page gave %d pods, %v; want only an error", len(values), err)
	}
}

func BenchmarkHoldPods(b *testing.B) {
	const total = 50_000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for b.Loop() {
		before := heap()
		values, _, err := podPages(total, -1).list(b.Context())
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric((heap()-before)/total, "held-B/pod")
		runtime.KeepAlive(values)
	}
}
