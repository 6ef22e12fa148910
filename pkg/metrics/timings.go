// Package metrics holds the hub agent's Prometheus metrics.
package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	factory = promauto.With(metrics.Registry)

	propagation = factory.NewHistogram(prometheus.HistogramOpts{
		Name:    "flotilla_propagation_duration_seconds",
		Help:    "Time from an edit on the hub until the rolling update that it caused is complete.",
		Buckets: []float64{.25, .5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600},
	})
	schedulingCycle = factory.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "scheduling_cycle_duration_milliseconds",
		Help:    "Time of one pass over a placement, scheduling included.",
		Buckets: []float64{10, 50, 100, 500, 1000, 5000, 10000, 50000},
	}, []string{"is_failed", "needs_requeue"})
	activeWorkers = factory.NewGauge(prometheus.GaugeOpts{
		Name: "scheduling_active_workers",
		Help: "Passes over placements that are under way.",
	})
)

// Propagated records that an edit has reached every cluster.
func Propagated(edited time.Time) { propagation.Observe(time.Since(edited).Seconds()) }

// BeginPass counts a pass over a placement until the function that it returns is called.
func BeginPass() (end func(failed, requeued bool)) {
	began := time.Now()
	activeWorkers.Inc()
	return func(failed, requeued bool) {
		activeWorkers.Dec()
		schedulingCycle.WithLabelValues(strconv.FormatBool(failed), strconv.FormatBool(requeued)).Observe(time.Since(began).Seconds() * 1000)
	}
}
