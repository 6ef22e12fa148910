package selection

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/test/rig"
)

func TestSelection(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(25 * time.Millisecond)
	RunSpecs(t, "Selection")
}

var (
	ctx    = context.Background()
	server *rig.Cluster
	shared *Hub
	// ns is the spec's own namespace, and stands for NS in its objects.
	ns string
)

var _ = BeforeSuite(func() {
	klog.SetLogger(GinkgoLogr)
	var err error
	server, err = rig.StartHub(rig.Options{HubValues: rig.Values{"enableWorkload": true}})
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(server.Close)
	shared = startHub(server.Agent, Options{})
})

func freshNamespace() {
	ns = "n" + rand.String(8)
	create(`{apiVersion: v1, kind: Namespace, metadata: {name: NS, labels: {spec: NS}}}`)
}

func startHub(config *rest.Config, opts Options, edits ...func(*limits)) *Hub {
	GinkgoHelper()
	rules, err := NewRules(opts)
	Expect(err).NotTo(HaveOccurred())
	lifetime, stop := context.WithCancel(ctx)
	DeferCleanup(stop)
	h, err := NewHub(lifetime, config, rules)
	Expect(err).NotTo(HaveOccurred())
	for _, edit := range edits {
		edit(&h.limits)
	}
	go func() { _ = h.Start(lifetime) }()
	return h
}

func parse(text string) *unstructured.Unstructured {
	GinkgoHelper()
	obj := &unstructured.Unstructured{}
	Expect(yaml.Unmarshal([]byte(strings.NewReplacer("NS", ns, "\t", " ").Replace(text)), obj)).To(Succeed())
	return obj
}

// create waits for a kind that is new.
func create(text string) *unstructured.Unstructured {
	GinkgoHelper()
	obj := parse(text)
	Eventually(func() error { return server.Client.Create(ctx, obj) }).WithTimeout(20 * time.Second).Should(Succeed())
	return obj
}

func object(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {namespace: NS, name: %s}, %s}`, apiVersion, kind, name, rest)
}

func configMap(name string) string { return object("v1", "ConfigMap", name, "") }
func secret(name string) string    { return object("v1", "Secret", name, "") }

const pods = `selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}`

func deployment(name string) string { return object("apps/v1", "Deployment", name, "spec: {"+pods+"}") }

const schemaless = `served: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`

func widgetDefinition() string {
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.NS.example}, spec: {
		group: NS.example, scope: Namespaced, names: {kind: Widget, plural: widgets},
		versions: [{name: v1beta1, storage: true, ` + schemaless + `}, {name: v1, storage: false, ` + schemaless + `}]}}`
}

func patch(obj client.Object, text string) {
	GinkgoHelper()
	Expect(server.Client.Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte(text)))).To(Succeed())
}

func destroy(obj client.Object) {
	GinkgoHelper()
	Expect(server.Client.Delete(ctx, obj)).To(Succeed())
}

func controlledBy(owner *unstructured.Unstructured, text string) string {
	return strings.Replace(text, "metadata: {", fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, controller: true}], ",
		owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID()), 1)
}

func of(apiVersion, kind, name string) placement.ResourceSelector {
	gvk := schema.FromAPIVersionAndKind(strings.ReplaceAll(apiVersion, "NS", ns), kind)
	return placement.ResourceSelector{Group: gvk.Group, Version: gvk.Version, Kind: kind, Name: name}
}

func labelled(selector placement.ResourceSelector, key, value string) placement.ResourceSelector {
	selector.LabelSelector = &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
	return selector
}

func namespace(name string, scope placement.SelectionScope) placement.ResourceSelector {
	selector := of("v1", "Namespace", name)
	selector.SelectionScope = scope
	return selector
}

// follower plays a placement that releases whatever is selected.
type follower struct {
	*Selection
	selectors []placement.ResourceSelector
	released  *manifest.Set
	lost      bool
	// brings is includeDependencies.
	brings bool
	edits  atomic.Int32
	last   Result
}

func follow(h *Hub, namespace string, selectors ...placement.ResourceSelector) *follower {
	f := &follower{selectors: selectors}
	f.Selection = h.Follow(namespace, func(edited bool) {
		if edited {
			f.edits.Add(1)
		}
	})
	DeferCleanup(f.Close)
	return f
}

func (f *follower) Is(set *manifest.Set) bool {
	return !f.lost && (f.released == nil || f.released.Sum == set.Sum)
}

func (f *follower) Manifests(context.Context) ([]manifest.Manifest, error) {
	if f.lost {
		return nil, ErrHistoryLost
	}
	return f.released.Manifests, nil
}

func (f *follower) release(result Result, err error) ([]string, error) {
	if err != nil {
		return nil, err
	}
	f.last, f.released = result, result.Set
	return names(result), nil
}

func (f *follower) spec() *placement.PlacementSpec {
	return &placement.PlacementSpec{ResourceSelectors: f.selectors, IncludeDependencies: f.brings}
}

func (f *follower) names() ([]string, error) {
	return f.release(f.Select(ctx, f.spec(), f))
}
func (f *follower) live() ([]string, error) {
	return f.release(f.SelectLive(ctx, f.spec(), f))
}

func (f *follower) text() (string, error) {
	if _, err := f.names(); err != nil {
		return "", err
	}
	return textOf(f.last), nil
}

func textOf(result Result) (text string) {
	for _, m := range result.Set.Manifests {
		text += string(m.JSON) + "\n"
	}
	return text
}

func names(result Result) (names []string) {
	for _, m := range result.Set.Manifests {
		names = append(names, m.Kind+" "+strings.ReplaceAll(m.Name, ns, "NS"))
	}
	return names
}

// wire stands between a Hub and the API server.
type wire struct {
	mu       sync.Mutex
	fault    func(*http.Request) *http.Response
	requests []string
	watches  []io.Closer
	stale    sync.RWMutex // held to keep events back
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return r(req) }

type gatedBody struct {
	io.ReadCloser
	gate *sync.RWMutex
}

func (b gatedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	b.gate.RLock()
	defer b.gate.RUnlock()
	return n, err
}

func isWatch(req *http.Request) bool { return req.URL.Query().Has("watch") }

func (w *wire) config() *rest.Config {
	config := rest.CopyConfig(server.Agent)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			w.mu.Lock()
			fault := w.fault
			w.requests = append(w.requests, req.URL.RequestURI())
			w.mu.Unlock()
			if fault != nil {
				if response := fault(req); response != nil {
					return response, req.Context().Err()
				}
			}
			response, err := next.RoundTrip(req)
			if err == nil && isWatch(req) {
				w.mu.Lock()
				defer w.mu.Unlock()
				w.watches = append(w.watches, response.Body)
				response.Body = gatedBody{response.Body, &w.stale}
			}
			return response, err
		})
	})
	return config
}

func (w *wire) inject(fault func(*http.Request) *http.Response) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = fault
}

func (w *wire) cutWatches() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, body := range w.watches {
		_ = body.Close()
	}
}

// take returns the requests for a path since the last call.
func (w *wire) take(path string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	requests := slices.DeleteFunc(w.requests, func(uri string) bool { return !strings.Contains(uri, path) })
	w.requests = nil
	return requests
}

func answer(code int, body string) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}
}

func refuse(path string, code int) func(*http.Request) *http.Response {
	return func(req *http.Request) *http.Response {
		if !strings.Contains(req.URL.Path, path) {
			return nil
		}
		return answer(code, fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"message":"refused %s"}`, code, req.URL.Path))
	}
}
