package main

import (
	"context"
	"net"
	"net/http"
	"net/http/pprof"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"flotilla.dev/flotilla/pkg/controllers/member"
)

func serve(address string, handler http.Handler) error {
	if address == "" || address == "0" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() { klog.ErrorS(server.Serve(listener), "Stopped serving", "address", address) }()
	return nil
}

// probes say nothing of the hub: an agent that is cut off still has drift to repair.
func probes(ready *atomic.Bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready.Load() {
			http.Error(w, "still reading the cluster", http.StatusServiceUnavailable)
		}
	})
	return mux
}

func serveMetrics(ctx context.Context, options metricsserver.Options, local *rest.Config, agent *member.Agent) error {
	httpClient, err := rest.HTTPClientFor(local)
	if err != nil {
		return err
	}
	server, err := metricsserver.NewServer(options, local, httpClient)
	if err != nil || server == nil {
		return err
	}
	log.SetLogger(klog.Background())
	metrics.Registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "flotilla_member_last_heartbeat_timestamp_seconds",
			Help: "When the hub last accepted a heartbeat; 0 before the first.",
		}, func() float64 { return float64(max(agent.LastHeartbeat().Unix(), 0)) }),
	)
	go func() {
		if err := server.Start(ctx); err != nil {
			klog.ErrorS(err, "Cannot serve metrics", "address", options.BindAddress)
		}
	}()
	return nil
}

func profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}
