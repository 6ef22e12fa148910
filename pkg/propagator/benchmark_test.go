package propagator_test

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/propagator"
	"flotilla.dev/flotilla/test/rig"
)

// BenchmarkMember measures against a real API server. Run it with -benchtime 1x.
func BenchmarkMember(b *testing.B) {
	RegisterTestingT(b)
	SetDefaultEventuallyTimeout(time.Minute)
	var err error
	member, err = rig.StartMember(rig.Options{})
	Expect(err).NotTo(HaveOccurred())
	defer member.Close()
	run := func(name string, measure func(*testing.B)) {
		b.Run(name, func(b *testing.B) {
			prepareTest()
			defer func() { agent.stop() }()
			measure(b)
		})
	}

	for name, harm := range map[string]func(string){
		"RepairEdit":     func(doc string) { patch("someone", doc, "{data: {a: edited}}") },
		"RepairDeletion": destroy,
	} {
		run(name, func(b *testing.B) { measureRepairs(b, harm) })
	}
	for _, count := range []int{500, 5000} {
		run(fmt.Sprint("Objects/", count), func(b *testing.B) { measureObjects(b, count) })
	}
	for _, count := range []int{200, 2000} {
		run(fmt.Sprint("Deliveries/", count), func(b *testing.B) { measureDeliveries(b, count) })
	}
}

// measureRepairs times from the start of the harmful request until a watch shows the repair.
func measureRepairs(b *testing.B, harm func(string)) {
	docs := configMaps(101, "a: one")
	place("p", strategy{}, docs...).reaches(delivery.Available)
	var list corev1.ConfigMapList
	Expect(member.Client.List(ctx, &list, client.InNamespace(ns))).To(Succeed())
	events, err := member.Client.Watch(ctx, &list, client.InNamespace(ns), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
	Expect(err).NotTo(HaveOccurred())
	defer events.Stop()
	var took []time.Duration
	for _, doc := range docs {
		start := time.Now()
		harm(doc)
		for event := range events.ResultChan() {
			if event.Type != watch.Deleted && event.Object.(*corev1.ConfigMap).Data["a"] == "one" {
				break
			}
		}
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	b.ReportMetric(took[50].Seconds()*1000, "ms-median")
	b.ReportMetric(took[90].Seconds()*1000, "ms-p90")
}

func timed(b *testing.B, unit string, do func()) {
	start := time.Now()
	do()
	b.ReportMetric(time.Since(start).Seconds()*1000, unit)
}

func heap() float64 {
	agent.mu.Lock()
	agent.requests = nil
	agent.log.Reset()
	agent.mu.Unlock()
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func measureObjects(b *testing.B, count int) {
	content := manifests(configMaps(count, "a: one")...)
	changed := append(manifests(configMap("c0000", "a: two")), content[1:]...)
	before, p := heap(), agent.bind("p")
	timed(b, "ms-place", func() { p.edit(func(d *propagator.Delivery) { d.Manifests = content }).reaches(delivery.Available) })
	b.ReportMetric((heap()-before)/float64(count), "B/object")
	timed(b, "ms-idle-pass", func() { p.pass() })
	timed(b, "ms-change-one", func() { p.edit(func(d *propagator.Delivery) { d.Manifests = changed }).reaches(delivery.Available) })
	timed(b, "ms-restart", func() { agent.restart() })
}

func measureDeliveries(b *testing.B, count int) {
	docs := configMaps(count, "a: one")
	before := heap()
	timed(b, "ms-place", func() {
		var workers sync.WaitGroup
		for chunk := range slices.Chunk(docs, count/8) {
			workers.Go(func() {
				for _, doc := range chunk {
					place(decode(doc).GetName(), strategy{}, doc).reaches(delivery.Available)
				}
			})
		}
		workers.Wait()
	})
	b.ReportMetric((heap()-before)/float64(count), "B/delivery")
	timed(b, "ms-restart", func() { agent.restart() })
}
