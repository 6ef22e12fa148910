// Package localfleet_test tries the localfleet command as a user would.
package localfleet_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"

	"flotilla.dev/flotilla/pkg/localfleet"
	"flotilla.dev/flotilla/pkg/localfleet/controlplane"
	"flotilla.dev/flotilla/pkg/localfleet/process"
	"flotilla.dev/flotilla/test/rig"
)

func TestLocalFleet(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(3 * time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	RunSpecs(t, "localfleet")
}

var builtCommand string

var _ = BeforeSuite(func(ctx SpecContext) {
	bin, err := rig.Build("localfleet")
	Expect(err).NotTo(HaveOccurred())
	builtCommand = filepath.Join(bin, "localfleet")
	Expect(controlplane.Find(ctx, os.Stderr, controlplane.All...)).Error().NotTo(HaveOccurred())
})

// user runs one localfleet program on one directory.
type user struct{ command, dir string }

// newUser takes the fleet down when the spec or its container ends.
func newUser(command string) user {
	u := user{command, filepath.Join(GinkgoT().TempDir(), "my fleet")}
	DeferCleanup(exec.Command(u.command, "down", "--dir", u.dir).Run)
	return u
}

func (u user) begins(args ...string) *gexec.Session {
	GinkgoHelper()
	session, err := gexec.Start(exec.Command(u.command, append(args, "--dir", u.dir)...), GinkgoWriter, GinkgoWriter)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(func() { session.Interrupt().Wait() })
	return session
}

func (u user) succeeds(args ...string) {
	GinkgoHelper()
	Expect(u.begins(args...).Wait()).To(gexec.Exit(0))
}

// fails returns what the command complained of.
func (u user) fails(args ...string) string {
	GinkgoHelper()
	session := u.begins(args...).Wait()
	Expect(session).To(gexec.Exit(1))
	return string(session.Err.Contents())
}

func (u user) cluster(name string) *localfleet.Cluster {
	GinkgoHelper()
	fleet, err := localfleet.Open(u.dir)
	Expect(err).NotTo(HaveOccurred())
	return fleet.Cluster(name)
}

func (u user) kubectl(cluster string, args ...string) (string, error) {
	flags := []string{"--kubeconfig", filepath.Join(u.dir, cluster+".kubeconfig"), "--cache-dir", filepath.Join(u.dir, "cache")}
	output, err := exec.Command(filepath.Join(u.dir, "bin", "kubectl"), append(flags, args...)...).CombinedOutput()
	return string(output), err
}

// track returns a function that names which of the processes now running still
// are, even after the fleet's own record of them is gone.
func (u user) track() (survivors func() []string) {
	GinkgoHelper()
	fleet, err := localfleet.Open(u.dir)
	Expect(err).NotTo(HaveOccurred())
	links := GinkgoT().TempDir()
	var tracked []process.Process
	for _, cluster := range fleet.Clusters {
		for _, server := range cluster.Servers() {
			if server.Running() {
				p := process.Process{Name: server.Name, PIDFile: filepath.Join(links, server.Name)}
				Expect(os.Link(server.PIDFile, p.PIDFile)).To(Succeed())
				tracked = append(tracked, p)
			}
		}
	}
	return func() []string {
		var names []string
		for _, p := range tracked {
			if p.Running() {
				names = append(names, p.Name)
			}
		}
		return names
	}
}
