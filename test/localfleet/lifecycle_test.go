package localfleet_test

import (
	"os"
	"path/filepath"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"flotilla.dev/flotilla/test/rig"
)

var _ = Describe("a fleet", Ordered, func() {
	var u user

	BeforeAll(func() {
		Expect(rig.Build("hubagent", "memberagent")).Error().NotTo(HaveOccurred())
		u = newUser(builtCommand)
		u.succeeds("up", "--members=1", "--nodes=0")
	})

	It("has joined and is left running when up returns", func() {
		Expect(u.kubectl("hub", "get", "membercluster", "member-1", "-o",
			`jsonpath={.metadata.labels.env} {.metadata.labels.region} {.status.conditions[?(@.type=="Joined")].status}`,
		)).To(Equal("staging east True"))
		Expect(u.track()()).To(ConsistOf(
			"hub-etcd", "hub-apiserver", "hub-controller-manager", "hub-agent",
			"member-1-etcd", "member-1-apiserver", "member-1-controller-manager", "member-1-agent",
		))
	})

	It("is unharmed by mistaken commands", func() {
		survivors := u.track()
		before := survivors()
		Expect(u.fails("up")).To(ContainSubstring("already running"))
		Expect(u.fails("stop", "member-2")).To(ContainSubstring("choose from hub, hub-agent, member-1, member-1-agent"))
		u.succeeds("start", "hub")

		copied := user{u.command, GinkgoT().TempDir()}
		Expect(os.MkdirAll(filepath.Join(copied.dir, ".localfleet", "hub"), 0o700)).To(Succeed())
		Expect(os.Link(filepath.Join(u.dir, ".localfleet", "fleet.json"), filepath.Join(copied.dir, ".localfleet", "fleet.json"))).To(Succeed())
		Expect(copied.fails("down")).To(ContainSubstring("works only there"))
		Expect(survivors()).To(Equal(before))
	})

	It("keeps a stopped member's data and address, and leaves a stopped agent stopped", func() {
		Expect(u.kubectl("member-1", "create", "configmap", "kept")).To(ContainSubstring("created"))
		survivors := u.track()
		u.succeeds("stop", "member-1")
		Expect(survivors()).To(ConsistOf("hub-etcd", "hub-apiserver", "hub-controller-manager", "hub-agent", "member-1-agent"))
		u.succeeds("stop", "member-1-agent")
		Expect(u.fails("start", "member-1-agent")).To(ContainSubstring("start member-1 first"))

		u.succeeds("start", "member-1")
		Expect(u.kubectl("member-1", "get", "configmap", "kept", "-o", "name")).To(Equal("configmap/kept\n"))
		Expect(u.cluster("member-1").Agent.Running()).To(BeFalse())
		u.succeeds("start", "member-1-agent")
		Expect(u.cluster("member-1").Agent.Running()).To(BeTrue())
	})

	It("brings back the hub agent that lost its lease while the hub was stopped", func() {
		agent := u.cluster("hub").Agent
		u.succeeds("stop", "hub")
		Eventually(agent.Exited).Should(BeTrue())
		u.succeeds("start", "hub")
		Expect(agent.Running()).To(BeTrue())
	})

	It("keeps its data when all its processes die, until it is taken down", func() {
		for _, name := range []string{"hub", "member-1"} {
			for _, server := range u.cluster(name).Servers() {
				pid, err := server.PID()
				Expect(err).NotTo(HaveOccurred())
				Expect(syscall.Kill(pid, syscall.SIGKILL)).To(Succeed())
				Eventually(server.Exited).Should(BeTrue())
			}
		}
		Expect(u.fails("up")).To(ContainSubstring("holds a stopped fleet"))
		u.succeeds("start", "hub")
		Expect(u.kubectl("hub", "get", "memberclusters", "-o", "name")).To(HaveSuffix("/member-1\n"))

		survivors := u.track()
		Expect(survivors()).To(HaveLen(4))
		u.succeeds("down")
		Expect(survivors()).To(BeEmpty())
		Expect(filepath.Glob(filepath.Join(u.dir, "*.kubeconfig"))).To(BeEmpty())
		Expect(filepath.Join(u.dir, "logs", "member-1-agent.log")).To(BeARegularFile())
	})
})
