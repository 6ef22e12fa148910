package localfleet

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/pkg/localfleet/controlplane"
	"flotilla.dev/flotilla/pkg/localfleet/process"
)

var (
	//go:embed kwok.yaml
	kwokStages []byte
	//go:embed audit.yaml
	auditPolicy []byte
)

const (
	// controlPlaneUser is left out of audit logs.
	controlPlaneUser = "system:control-plane"
	gracePeriod      = 10 * time.Second
	// Two for etcd, three for Kubernetes, three for the agent.
	portsPerCluster = 8

	hubControllers = "garbage-collector-controller,namespace-controller,serviceaccount-controller," +
		"serviceaccount-token-controller,root-ca-certificate-publisher-controller,clusterrole-aggregation-controller," +
		"persistentvolumeclaim-protection-controller,persistentvolume-protection-controller," +
		"validatingadmissionpolicy-status-controller"
	nodelessControllers = "garbage-collector-controller,namespace-controller,deployment-controller,replicaset-controller"
	// Simulated nodes send no heartbeats, so nothing may judge them by one.
	memberControllers = "*,-node-lifecycle-controller"
)

// plan is a cluster whose files and command lines are ready, with what its
// first start needs besides.
type plan struct {
	*Cluster
	options   *Options
	programs  map[controlplane.Program]string
	logDir    string
	addresses []string
	nodes     int

	server *clientcmdapi.Cluster
	// objects is the rendered chart; agentPod is the pod of its Deployment.
	objects  []*unstructured.Unstructured
	agentPod corev1.PodSpec
}

func (f *Fleet) planCluster(ctx context.Context, name string, o *Options, programs map[controlplane.Program]string) (*plan, error) {
	p := &plan{
		Cluster: &Cluster{Name: name, Dir: filepath.Join(f.dataDir(), name), Kubeconfig: f.kubeconfig(name)},
		options: o, programs: programs, logDir: f.LogDir(),
	}
	f.Clusters = append(f.Clusters, p.Cluster)
	if name != HubName {
		p.nodes = o.Nodes
	}
	if err := p.renderChart(ctx); err != nil {
		return nil, err
	}
	err := os.MkdirAll(p.Dir, 0o700)
	if err != nil {
		return nil, err
	}
	if p.addresses, err = reserveAddresses(ctx, p.Dir, portsPerCluster); err != nil {
		return nil, err
	}
	p.planAPI()
	p.planControllers()
	if o.AgentDir != "" {
		if err := p.planAgent(); err != nil {
			return nil, err
		}
	}
	return p, p.writeFiles()
}

func (p *plan) renderChart(ctx context.Context) (err error) {
	chart, values := charts.Member, charts.Values{"clusterName": p.Name}
	maps.Copy(values, p.options.MemberValues)
	maps.Copy(values, p.options.ValuesByMember[p.Name])
	if p.Name == HubName {
		chart, values = charts.Hub, p.options.HubValues
	}
	if p.objects, err = chart.Render(ctx, Namespace, values); err != nil {
		return err
	}
	var deployment appsv1.Deployment
	i := slices.IndexFunc(p.objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Deployment" })
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(p.objects[i].Object, &deployment)
	p.agentPod = deployment.Spec.Template.Spec
	return err
}

func (p *plan) nextAddress() string {
	address := p.addresses[0]
	p.addresses = p.addresses[1:]
	return address
}

// newServer has no grace period: what keeps no state can be killed, and then
// no open watch delays a stop.
func (p *plan) newServer(role string, command ...string) Server {
	name := p.Name + "-" + role
	return Server{Process: process.Process{
		Name:     name,
		Command:  command,
		Log:      filepath.Join(p.logDir, name+".log"),
		PIDFile:  p.path(role + ".pid"),
		Attached: p.options.Attached,
	}}
}

func (p *plan) newKubeServer(program controlplane.Program, address, healthPath string, args ...string) Server {
	_, port, _ := net.SplitHostPort(address)
	s := p.newServer(strings.TrimPrefix(string(program), "kube-"), append([]string{
		p.programs[program],
		"--bind-address=" + loopback,
		"--secure-port=" + port,
		"--tls-cert-file=" + p.path("server.crt"),
		"--tls-private-key-file=" + p.path("server.key"),
	}, args...)...)
	s.HealthURL = "https://" + address + healthPath
	return s
}

func (p *plan) planAPI() {
	clients, peers := "http://"+p.nextAddress(), "http://"+p.nextAddress()
	p.Etcd = p.newServer("etcd", p.programs[controlplane.Etcd],
		"--data-dir="+p.path("etcd"),
		"--listen-client-urls="+clients, "--advertise-client-urls="+clients,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers,
		"--enable-grpc-gateway=false", "--unsafe-no-fsync", "--log-level=error",
	)
	p.Etcd.HealthURL, p.Etcd.Grace = clients+"/health", gracePeriod

	// Each of these plugins leaves work for a controller that does not run.
	disabledPlugins := "TaintNodesByCondition"
	if p.Name != HubName && p.nodes == 0 {
		disabledPlugins += ",ServiceAccount,StorageObjectInUseProtection"
	}
	address := p.nextAddress()
	p.server = &clientcmdapi.Cluster{Server: "https://" + address}
	p.APIServer = p.newKubeServer(controlplane.APIServer, address, "/readyz",
		"--etcd-servers="+clients,
		"--advertise-address="+loopback, "--endpoint-reconciler-type=none",
		"--client-ca-file="+p.path("ca.crt"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+p.path("tokens.key"),
		"--service-account-signing-key-file="+p.path("tokens.key"),
		"--service-cluster-ip-range=10.96.0.0/16",
		"--allow-privileged",
		"--disable-admission-plugins="+disabledPlugins,
	)
	if p.options.Audit {
		p.AuditLog = filepath.Join(p.logDir, p.Name+"-audit.jsonl")
		p.APIServer.Command = append(p.APIServer.Command,
			"--audit-policy-file="+p.path("audit.yaml"),
			"--audit-log-path="+p.AuditLog,
			"--audit-log-maxsize=1000000", // Rotation would move the marks in it.
		)
	}
}

func (p *plan) planControllers() {
	controllers := memberControllers
	if p.Name == HubName {
		controllers = hubControllers
	} else if p.nodes == 0 {
		controllers = nodelessControllers
	}
	kubeconfig := "--kubeconfig=" + p.path("control-plane.kubeconfig")
	shared := []string{kubeconfig, "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000"}
	p.Controllers = []Server{p.newKubeServer(controlplane.ControllerManager, p.nextAddress(), "/healthz", append([]string{
		"--controllers=" + controllers,
		"--root-ca-file=" + p.path("ca.crt"),
		"--service-account-private-key-file=" + p.path("tokens.key"),
		"--flex-volume-plugin-dir=" + p.path("volume-plugins"),
	}, shared...)...)}
	if p.nodes == 0 {
		return
	}
	kwok := p.newServer("kwok", p.programs[controlplane.Kwok], kubeconfig,
		"--config="+p.path("kwok-stages.yaml"), "--manage-all-nodes", "--node-lease-duration-seconds=0", "--cidr=10.244.0.1/16")
	kwok.Env = []string{"KWOK_WORKDIR=" + p.Dir} // Or it also reads ~/.kwok.
	p.Controllers = append(p.Controllers, p.newKubeServer(controlplane.Scheduler, p.nextAddress(), "/readyz", shared...), kwok)
}

// planAgent takes the chart's arguments, and overrides only the files and
// addresses that a pod would have had to itself.
func (p *plan) planAgent() error {
	args := p.agentPod.Containers[0].Args
	agent := p.newServer("agent", slices.Concat(
		[]string{p.options.agentPath(p.Name)}, args, []string{"--kubeconfig=" + p.AgentKubeconfig()})...)
	agent.Grace = gracePeriod
	if p.Name != HubName {
		agent.Command = append(agent.Command, "--hub-kubeconfig="+p.HubAccessKubeconfig())
	}

	var health string
	addresses := map[string]*string{
		"health-probe-bind-address": &health,
		"metrics-bind-address":      &agent.MetricsAddress,
		"pprof-bind-address":        &agent.PprofAddress,
	}
	flags := pflag.NewFlagSet(agent.Name, pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	for name, address := range addresses {
		flags.StringVar(address, name, "", "")
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("reading the arguments of %s: %w", agent.Name, err)
	}
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		if address := addresses[name]; *address == "" || *address == "0" {
			*address = ""
		} else {
			*address = p.nextAddress()
			agent.Command = append(agent.Command, "--"+name+"="+*address)
		}
	}
	if health != "" {
		// Not /readyz: an agent has started even if the hub is away.
		agent.HealthURL = "http://" + health + "/healthz"
	}
	p.Agent = &agent
	return nil
}

func (p *plan) writeFiles() error {
	ca, err := newAuthority(p.Name)
	if err != nil {
		return err
	}
	p.server.CertificateAuthorityData = ca.certPEM()
	serverCert, serverKey, err := ca.issueServer()
	if err != nil {
		return err
	}
	tokenKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	var errs []error
	for name, data := range map[string][]byte{
		"ca.crt": ca.certPEM(), "server.crt": serverCert, "server.key": serverKey, "tokens.key": tokenKey,
		"kwok-stages.yaml": kwokStages, "audit.yaml": auditPolicy,
	} {
		errs = append(errs, os.WriteFile(p.path(name), data, 0o600))
	}
	for user, path := range map[string]string{"admin": p.Kubeconfig, controlPlaneUser: p.path("control-plane.kubeconfig")} {
		credentials, err := ca.issueAdmin(user)
		if err != nil {
			return err
		}
		errs = append(errs, writeKubeconfig(path, p.Name, p.server, credentials))
	}
	return errors.Join(errs...)
}
