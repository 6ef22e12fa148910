// Package install tests the charts with Helm, and joining with the plugin, from nothing.
//
// A local fleet's clusters come with the chart of their role, so here they swap:
// one of its members, which has nodes and every controller, is the hub.
package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/charts/release"
	"flotilla.dev/flotilla/test/rig"
)

var (
	ctx                   = context.Background()
	fleet                 *rig.Fleet
	hub, member, stranger *rig.Cluster
	binaries, scratch     string
)

func TestInstall(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(200 * time.Millisecond)
	log.SetLogger(GinkgoLogr)
	scratch = t.TempDir()
	t.Setenv("KUBECACHEDIR", scratch)
	RunSpecs(t, "Install")
}

var _ = BeforeSuite(func() {
	binaries = must(rig.Build("hubagent", "memberagent", "kubectl-fleet"))
	fleet = must(rig.StartFleet(rig.Options{Members: 2, Nodes: 1, NoAgents: true}))
	DeferCleanup(fleet.Close)
	DeferCleanup(func() { gexec.KillAndWait() })
	hub, member, stranger = fleet.Members[0], fleet.Hub, fleet.Members[1]
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// kubectl returns a function for Eventually, whose error quotes the output.
func kubectl(c *rig.Cluster, line string, stdin ...string) func() (string, error) {
	return func() (string, error) {
		cmd := exec.Command(fleet.Kubectl, append([]string{"--kubeconfig", c.Kubeconfig}, strings.Fields(line)...)...)
		cmd.Stdin = strings.NewReader(strings.Join(stdin, "\n---\n"))
		out, err := cmd.CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("kubectl %s: %w: %s", line, err, out)
		}
		return strings.TrimSpace(string(out)), nil
	}
}

func plugin(line string) *gexec.Session {
	GinkgoHelper()
	args := append([]string{"--kubeconfig", hub.Kubeconfig}, strings.Fields(line)...)
	return must(gexec.Start(exec.Command(filepath.Join(binaries, "kubectl-fleet"), args...), GinkgoWriter, GinkgoWriter))
}

func releaseOn(c *rig.Cluster, chart charts.Chart) *release.Release {
	GinkgoHelper()
	flags := genericclioptions.NewConfigFlags(true)
	*flags.KubeConfig, *flags.Namespace = c.Kubeconfig, rig.Namespace
	return must(release.Open(flags, rig.Namespace, string(chart)))
}

// runPod does a kubelet's work for an installed agent: it runs the Deployment's
// arguments as its ServiceAccount, with the files of its Secret.
func runPod(c *rig.Cluster, chart charts.Chart) *gexec.Session {
	GinkgoHelper()
	deployment := &appsv1.Deployment{}
	Eventually(func() error {
		return c.Client.Get(ctx, client.ObjectKey{Namespace: rig.Namespace, Name: string(chart)}, deployment)
	}).Should(Succeed())
	pod, dir := deployment.Spec.Template.Spec, must(os.MkdirTemp(scratch, ""))
	args := slices.Clone(pod.Containers[0].Args)
	for i, volume := range pod.Volumes {
		secret := &corev1.Secret{}
		Expect(c.Client.Get(ctx, client.ObjectKey{Namespace: rig.Namespace, Name: volume.Secret.SecretName}, secret)).To(Succeed())
		for name, data := range secret.Data {
			Expect(os.WriteFile(filepath.Join(dir, name), data, 0o600)).To(Succeed())
		}
		for j := range args {
			args[j] = strings.Replace(args[j], pod.Containers[0].VolumeMounts[i].MountPath, dir, 1)
		}
	}
	own := must(clientcmd.LoadFromFile(c.Kubeconfig))
	for name := range own.AuthInfos {
		own.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: must(kubectl(c, "create token -n "+rig.Namespace+" "+pod.ServiceAccountName)())}
	}
	Expect(clientcmd.WriteToFile(*own, filepath.Join(dir, "own"))).To(Succeed())
	args = append(args, "--kubeconfig="+filepath.Join(dir, "own"), "--health-probe-bind-address=0")
	return must(gexec.Start(exec.Command(filepath.Join(binaries, strings.ReplaceAll(string(chart), "-", "")), args...), GinkgoWriter, GinkgoWriter))
}
