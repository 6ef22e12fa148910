package rig

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

// Fault is what a Proxy does to some requests. Its effects apply in the order of the fields.
type Fault struct {
	// Match picks the requests. Nil picks all.
	Match func(traffic.Request) bool
	// Sever breaks off those that are open when the fault begins.
	Sever bool
	// Hang holds requests, and the events of open watches, until the fault ends.
	Hang  bool
	Delay time.Duration
	// Status answers in the server's place.
	Status int
	// Cut breaks a request off before the server has it, and LoseAnswer after the server has carried it out.
	Cut, LoseAnswer bool
}

type activeFault struct {
	Fault
	ended chan struct{}
}

func (f Fault) matches(r traffic.Request) bool { return f.Match == nil || f.Match(r) }

// Proxy stands on loopback between one client and one of the rig's API servers.
type Proxy struct {
	server   *httptest.Server
	upstream *url.URL
	next     http.RoundTripper
	token    string
	received atomic.Int64

	mu       sync.Mutex
	faults   []*activeFault
	open     map[*traffic.Request]context.CancelFunc
	requests traffic.Requests
}

// NewProxy serves the holder of a config that has a token, such as Cluster.Agent.
func NewProxy(config *rest.Config) (*Proxy, error) {
	upstream, urlErr := url.Parse(config.Host)
	next, transportErr := rest.TransportFor(rest.AnonymousClientConfig(config))
	if err := errors.Join(urlErr, transportErr); err != nil {
		return nil, err
	}
	p := &Proxy{upstream: upstream, next: next, token: config.BearerToken, open: map[*traffic.Request]context.CancelFunc{}}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, discard
	p.server.StartTLS()
	return p, nil
}

var (
	discard = log.New(io.Discard, "", 0)
	parser  = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
)

// WriteKubeconfig writes the client's way through the proxy.
func (p *Proxy) WriteKubeconfig(path string) error {
	const name = "proxy"
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: p.server.URL, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: p.token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

// Inject starts a fault, which lasts until heal is first called. Faults may overlap.
func (p *Proxy) Inject(fault Fault) (heal func()) {
	active := &activeFault{fault, make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, active)
	for r, cancel := range p.open {
		if fault.Sever && fault.matches(*r) {
			cancel()
		}
	}
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.faults = slices.DeleteFunc(p.faults, func(f *activeFault) bool { return f == active })
		close(active.ended)
	})
}

// Disconnect closes the client's connections, as the end of its server would.
func (p *Proxy) Disconnect() { p.server.CloseClientConnections() }

// Close ends the proxy.
func (p *Proxy) Close() {
	p.Inject(Fault{Sever: true, Cut: true})
	p.server.Close()
}

// Take returns the requests that have arrived since the last call. They have no Code.
func (p *Proxy) Take() traffic.Requests {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.requests
	p.requests = nil
	return taken
}

// Open returns the requests that have not ended, watches among them.
func (p *Proxy) Open() (open traffic.Requests) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range p.open {
		open = append(open, *r)
	}
	return open
}

// Received is how many bytes of answers the client has been given, without compression.
func (p *Proxy) Received() int64 { return p.received.Load() }

func (p *Proxy) serve(w http.ResponseWriter, in *http.Request) {
	info, _ := parser.NewRequestInfo(in) // What cannot be parsed is the server's to refuse.
	r := traffic.Request{
		Verb: info.Verb, Group: info.APIGroup, Resource: info.Resource, Subresource: info.Subresource, DryRun: in.URL.Query().Has("dryRun"),
		Namespace: info.Namespace, Name: info.Name, URI: in.RequestURI,
	}
	ctx, cancel := context.WithCancel(in.Context())
	p.mu.Lock()
	p.open[&r], p.requests = cancel, append(p.requests, r)
	p.mu.Unlock()
	defer func() {
		cancel()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.open, &r)
	}()

	p.hang(ctx, r)
	lose := false
	for _, f := range p.faultsFor(r) {
		select {
		case <-time.After(f.Delay):
		case <-ctx.Done():
		}
		if f.Status != 0 {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(f.Status)
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"message":"refused by the proxy"}`, f.Status)
			return
		}
		if lose = lose || f.LoseAnswer; f.Cut {
			panic(http.ErrAbortHandler)
		}
	}
	in.Header.Set("Accept-Encoding", "identity")
	(&httputil.ReverseProxy{
		Rewrite:   func(out *httputil.ProxyRequest) { out.SetURL(p.upstream) },
		Transport: p.next, FlushInterval: -1, ErrorLog: discard,
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(answer *http.Response) error {
			if lose {
				return io.ErrUnexpectedEOF
			}
			answer.Body = tap{answer.Body, func(n int) { p.received.Add(int64(n)); p.hang(ctx, r) }}
			return nil
		},
	}).ServeHTTP(w, in.WithContext(ctx))
}

func (p *Proxy) faultsFor(r traffic.Request) []*activeFault {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.faults), func(f *activeFault) bool { return !f.matches(r) })
}

func (p *Proxy) hang(ctx context.Context, r traffic.Request) {
	for _, f := range p.faultsFor(r) {
		if f.Hang {
			select {
			case <-f.ended:
			case <-ctx.Done():
			}
		}
	}
}

// tap calls passing before it hands bytes on.
type tap struct {
	io.ReadCloser
	passing func(bytes int)
}

func (t tap) Read(into []byte) (int, error) {
	n, err := t.ReadCloser.Read(into)
	t.passing(n)
	return n, err
}
