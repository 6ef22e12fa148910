package localfleet_test

import (
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"flotilla.dev/flotilla/pkg/localfleet"
)

// stuckAgent never serves, and fails once a file appears next to it.
const stuckAgent = `#!/bin/sh
until [ -e "$0.fail" ]; do sleep 0.05; done
echo "the agent's last words"
exit 1
`

var _ = Describe("a start that goes wrong", func() {
	var u user
	var hubAgent string

	BeforeEach(func() {
		bin := GinkgoT().TempDir()
		program, err := os.ReadFile(builtCommand)
		Expect(err).NotTo(HaveOccurred())
		u, hubAgent = newUser(filepath.Join(bin, "localfleet")), filepath.Join(bin, "hubagent")
		Expect(os.WriteFile(u.command, program, 0o700)).To(Succeed())
		Expect(os.WriteFile(hubAgent, []byte(stuckAgent), 0o700)).To(Succeed())
	})

	upUntilStuck := func() (*gexec.Session, func() []string) {
		GinkgoHelper()
		up := u.begins("up", "--members=0")
		Eventually(func(g Gomega) {
			fleet, err := localfleet.Open(u.dir)
			g.Expect(err).NotTo(HaveOccurred())
			for _, server := range fleet.Cluster("hub").Servers() {
				g.Expect(server.PID()).To(BeNumerically(">", 0))
			}
		}).Should(Succeed())
		survivors := u.track()
		Expect(survivors()).To(ContainElements("hub-etcd", "hub-apiserver", "hub-agent"))
		return up, survivors
	}

	It("leaves only logs when it is interrupted", func() {
		up, survivors := upUntilStuck()
		Expect(up.Interrupt().Wait()).To(gexec.Exit(1))
		Expect(up.Err).To(gbytes.Say("interrupted"))
		Expect(survivors()).To(BeEmpty())
		Expect(filepath.Join(u.dir, "hub.kubeconfig")).NotTo(BeAnExistingFile())
		Expect(filepath.Join(u.dir, "logs", "hub-apiserver.log")).To(BeARegularFile())
	})

	It("can be taken down after it is killed, and tried again; quotes an agent that fails", func() {
		up, survivors := upUntilStuck()
		up.Kill().Wait()
		u.succeeds("down")
		Expect(survivors()).To(BeEmpty())

		up, survivors = upUntilStuck()
		Expect(os.WriteFile(hubAgent+".fail", nil, 0o600)).To(Succeed())
		Expect(up.Wait()).To(gexec.Exit(1))
		Expect(up.Err).To(gbytes.Say(`(?s)hub-agent exited.*the agent's last words`))
		Expect(survivors()).To(BeEmpty())
	})

	It("overwrites no kubeconfig", func() {
		mine := filepath.Join(u.dir, "hub.kubeconfig")
		Expect(os.MkdirAll(u.dir, 0o700)).To(Succeed())
		Expect(os.WriteFile(mine, []byte("mine"), 0o600)).To(Succeed())
		Expect(u.fails("up", "--members=0")).To(ContainSubstring("hub.kubeconfig would be overwritten"))
		u.succeeds("down")
		Expect(os.ReadFile(mine)).To(BeEquivalentTo("mine"))
	})

	DescribeTable("says what is wrong",
		func(want string, args ...string) { Expect(u.fails(args...)).To(ContainSubstring(want)) },
		Entry("with a missing agent", "make build", "up", "--members=1"),
		Entry("with a negative count", "must be 0 or more", "up", "--members=-1"),
		Entry("without a fleet", "`localfleet up` starts one", "start", "hub"),
		Entry("without a name", "name one part to stop", "stop"),
	)
})
