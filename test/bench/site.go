package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis"
	"flotilla.dev/flotilla/pkg/localfleet"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

// site is an admin's connection to one cluster, which counts its own requests.
type site struct {
	client.Client
	config    *rest.Config
	discovery *discovery.DiscoveryClient

	mu  sync.Mutex
	own traffic.Counts
}

// connect returns nil if it fails.
func (b *bench) connect(kubeconfig string) *site {
	config, err := localfleet.LoadConfig(kubeconfig)
	if !b.check(err) {
		return nil
	}
	s := &site{config: config, own: traffic.Counts{}}
	config.WarningHandler, config.DisableCompression = rest.NoWarnings{}, true
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counting{next, s} })
	// A discovery client's own HTTP client has a timeout, which would cut watches short.
	httpClient, err := rest.HTTPClientFor(config)
	if !b.check(err) {
		return nil
	}
	if s.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, httpClient); !b.check(err) {
		return nil
	}
	if s.Client, err = client.New(config, client.Options{HTTPClient: httpClient, Scheme: apis.NewScheme(), FieldOwner: "bench"}); !b.check(err) {
		return nil
	}
	return s
}

func (s *site) countOwn(requests traffic.Counts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	addTo(s.own, requests)
}

type counting struct {
	next http.RoundTripper
	site *site
}

var requestInfo = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// RoundTrip leaves watches out: the server counts one when it ends, and ours outlast the windows.
func (c counting) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(r)
	if info, _ := requestInfo.NewRequestInfo(r); err == nil && info.IsResourceRequest && info.Verb != "watch" {
		c.site.countOwn(traffic.Counts{{Verb: info.Verb, Group: info.APIGroup, Resource: info.Resource, Subresource: info.Subresource}: 1})
	}
	return response, err
}

func (c counting) WrappedRoundTripper() http.RoundTripper { return c.next }

// tally is the requests that some API servers have served, and those of them that were ours.
type tally struct{ served, own traffic.Counts }

func (b *bench) tally(sites ...*site) tally {
	t := tally{traffic.Counts{}, traffic.Counts{}}
	for _, s := range sites {
		served, err := traffic.Count(b.ctx, s.config)
		b.check(err)
		addTo(t.served, served)
		s.mu.Lock()
		addTo(t.own, s.own)
		s.mu.Unlock()
	}
	return t
}

func addTo(sum, counts traffic.Counts) {
	for kind, n := range counts {
		sum[kind] += n
	}
}

// othersSince is what other clients have asked for since an earlier tally.
func (t tally) othersSince(earlier tally) traffic.Counts {
	return t.served.Since(earlier.served).Since(t.own.Since(earlier.own))
}

// charged is the part of others' requests that counts as the agents'.
func charged(others, control traffic.Counts) traffic.Counts {
	return others.Since(control).Where(func(k traffic.Kind) bool {
		status := k.Subresource == "status"
		heartbeat := k.Resource == "leases" || status && strings.HasSuffix(k.Resource, "memberclusters")
		deploymentController := k.IsWrite() && (k.Resource == "replicasets" || status && k.Resource == "deployments")
		return !heartbeat && !deploymentController
	})
}

// scaled fits a control that was taken with one number of pairs to another.
func scaled(control traffic.Counts, from, to int) traffic.Counts {
	fitted := maps.Clone(control)
	for kind, n := range fitted {
		fitted[kind] = n * to / from
	}
	return fitted
}

func (s *site) get(path string) *rest.Request { return s.discovery.RESTClient().Get().AbsPath(path) }

func (b *bench) getJSON(r *rest.Request, into any) {
	body, err := r.Stream(b.ctx)
	if err == nil {
		err = json.NewDecoder(body).Decode(into)
		_, _ = io.Copy(io.Discard, body)
		body.Close()
	}
	if err != nil {
		b.fail(fmt.Errorf("reading %s: %w", r.URL().Path, err))
	}
}

type stored struct {
	resource string
	bytes    int
}

// census lists every object on the hub with the size of its JSON, managedFields included.
func (b *bench) census() map[types.UID]stored {
	lists, err := b.hub.discovery.ServerPreferredResources()
	if !discovery.IsGroupDiscoveryFailedError(err) { // Aggregated APIs that are down store nothing of ours.
		b.check(err)
	}
	objects := map[types.UID]stored{}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists) {
		prefix := "/apis/"
		if gv, _ := schema.ParseGroupVersion(list.GroupVersion); gv.Group == "" {
			prefix = "/api/"
		}
		for _, resource := range list.APIResources {
			var page struct{ Items []json.RawMessage }
			b.getJSON(b.hub.get(prefix+list.GroupVersion+"/"+resource.Name), &page)
			for _, item := range page.Items {
				var object metav1.PartialObjectMetadata
				b.check(json.Unmarshal(item, &object))
				// Events are served by two groups.
				objects[object.UID] = stored{resource.Name, max(len(item), objects[object.UID].bytes)}
			}
		}
	}
	return objects
}

// addedKB notes in a window what the hub has gained since a census, and returns the sum.
func (b *bench) addedKB(w *window, before map[types.UID]stored) float64 {
	w.HubBytes = map[string]int{}
	total := 0
	for uid, object := range b.census() {
		if _, old := before[uid]; !old {
			w.HubBytes[object.resource] += object.bytes
			total += object.bytes
		}
	}
	return float64(total) / 1e3
}
