package localfleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis"
	"flotilla.dev/flotilla/pkg/localfleet/process"
)

const (
	pollInterval = 100 * time.Millisecond
	probeTimeout = 10 * time.Second
	// stepTimeout is generous because many clusters may be sharing few cores.
	stepTimeout = 5 * time.Minute
)

// Server is a process that serves.
type Server struct {
	process.Process
	// HealthURL answers 200 once it has started. Without one, it is not waited for.
	HealthURL string `json:",omitempty"`
	// MetricsAddress and PprofAddress are set for an agent whose chart turns them on.
	MetricsAddress string `json:",omitempty"`
	PprofAddress   string `json:",omitempty"`
}

// Cluster is one control plane, with Flotilla's chart for its role installed.
type Cluster struct {
	Name string
	// Dir holds its data, keys and pid files.
	Dir string
	// Kubeconfig is the file with the admin's credentials.
	Kubeconfig string
	// AuditLog is empty unless the fleet was started with Audit.
	AuditLog string `json:",omitempty"`

	Etcd        Server
	APIServer   Server
	Controllers []Server
	// Agent is nil in a fleet that runs no agents.
	Agent *Server `json:",omitempty"`
}

// AgentKubeconfig is the file with a token of the chart's service account.
func (c *Cluster) AgentKubeconfig() string { return c.path("agent.kubeconfig") }

// HubAccessKubeconfig is the file with a member's credentials for the hub.
func (c *Cluster) HubAccessKubeconfig() string { return c.path("hub-access.kubeconfig") }

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }

// Servers lists the cluster's processes in starting order.
func (c *Cluster) Servers() []Server {
	if c.Agent == nil {
		return c.controlPlane()
	}
	return append(c.controlPlane(), *c.Agent)
}

func (c *Cluster) controlPlane() []Server {
	return append([]Server{c.Etcd, c.APIServer}, c.Controllers...)
}

// LoadConfig reads a kubeconfig file, for a client that does not throttle itself.
func LoadConfig(kubeconfig string) (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	return config, nil
}

// NewClient returns an uncached admin's client that knows Flotilla's kinds.
func (c *Cluster) NewClient() (client.WithWatch, error) {
	config, err := LoadConfig(c.Kubeconfig)
	if err != nil {
		return nil, err
	}
	config.WarningHandler = rest.NoWarnings{}
	return client.NewWithWatch(config, client.Options{Scheme: apis.NewScheme()})
}

// start starts those of the servers that are not running, and waits for all to serve.
func (c *Cluster) start(ctx context.Context, servers ...Server) error {
	config, err := LoadConfig(c.Kubeconfig)
	if err != nil {
		return err
	}
	config.Timeout = probeTimeout
	prober, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	defer prober.CloseIdleConnections()
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range servers {
		group.Go(func() error {
			if err := s.Start(); err != nil || s.HealthURL == "" {
				return err
			}
			return await(ctx, s.Name+" to serve", []Server{s}, func(ctx context.Context) error {
				return probe(ctx, prober, s.HealthURL)
			})
		})
	}
	return group.Wait()
}

func (c *Cluster) startAPI(ctx context.Context) error {
	if err := c.start(ctx, c.Etcd); err != nil {
		return err
	}
	return c.start(ctx, c.APIServer)
}

func (c *Cluster) resume(ctx context.Context) error {
	wasStopped := !c.APIServer.Running()
	if err := c.startAPI(ctx); err != nil {
		return err
	}
	back := time.Now()
	if err := c.start(ctx, c.Controllers...); err != nil || c.Agent == nil {
		return err
	}
	if wasStopped && c.Name == HubName {
		if err := c.awaitLeaderVerdict(ctx, back); err != nil {
			return err
		}
	}
	if c.Agent.Exited() {
		return c.start(ctx, *c.Agent)
	}
	return nil
}

// awaitLeaderVerdict waits until the hub agent has either renewed its lease or
// exited: after an outage, it may still be running and yet about to give up.
func (c *Cluster) awaitLeaderVerdict(ctx context.Context, since time.Time) error {
	admin, err := c.NewClient()
	if err != nil {
		return err
	}
	return await(ctx, c.Agent.Name+" to renew its lease", c.controlPlane(), func(ctx context.Context) error {
		var leases coordinationv1.LeaseList
		if err := admin.List(ctx, &leases, client.InNamespace(Namespace)); err != nil {
			return err
		}
		renewed := func(l coordinationv1.Lease) bool { return l.Spec.RenewTime != nil && l.Spec.RenewTime.After(since) }
		if !c.Agent.Running() || len(leases.Items) == 0 || slices.ContainsFunc(leases.Items, renewed) {
			return nil
		}
		return errors.New("not renewed")
	})
}

// stop stops servers in the reverse of their starting order.
func stop(servers ...Server) error {
	var errs []error
	for _, s := range slices.Backward(servers) {
		errs = append(errs, s.Stop())
	}
	return errors.Join(errs...)
}

func probe(ctx context.Context, prober *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := prober.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	return nil
}

// await retries check until it passes. It gives up at once, quoting the log,
// if one of the servers that it needs has exited.
func await(ctx context.Context, what string, needs []Server, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, stepTimeout, true, func(ctx context.Context) (bool, error) {
		for _, s := range needs {
			if !s.Running() {
				return false, fmt.Errorf("%s exited; %s", s.Name, s.LogTail())
			}
		}
		last = check(ctx)
		return last == nil, nil
	})
	if errors.Is(err, context.DeadlineExceeded) && last != nil {
		return fmt.Errorf("waiting for %s: %w (%w)", what, err, last)
	}
	return err
}
