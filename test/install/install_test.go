package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	"helm.sh/helm/v4/pkg/action"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/pkg/credentials"
	"flotilla.dev/flotilla/test/rig"
)

const shop = `---
{apiVersion: placement.kubernetes-fleet.io/v1, kind: ClusterResourcePlacement, metadata: {name: shop},
	 spec: {resourceSelectors: [{group: "", version: v1, kind: Namespace, name: shop}]}}`

var _ = Describe("An installation", Ordered, func() {
	var leader, standby, agent *gexec.Session
	var placedUID string
	settings := func(field string) func() (string, error) {
		return kubectl(member, "get configmap settings -n shop -o jsonpath={"+field+"}")
	}
	edit := func(text string) {
		GinkgoHelper()
		must(kubectl(hub, `patch configmap settings -n shop -p {"data":{"text":"`+text+`"}}`)())
		Eventually(settings(".data.text")).Should(Equal(text))
		Expect(settings(".metadata.uid")()).To(Equal(placedUID))
	}
	join := func() {
		GinkgoHelper()
		joining := plugin("join east --label env=prod --set logVerbosity=1 --member-kubeconfig " + member.Kubeconfig)
		Eventually(joining).Should(gbytes.Say("Waiting for east"))
		agent = runPod(member, charts.Member)
		Eventually(joining).Should(gexec.Exit(0))
	}
	refuses := func(line, cause string) {
		GinkgoHelper()
		session := plugin(line)
		Eventually(session).Should(gexec.Exit(1))
		Expect(session.Err).To(gbytes.Say(cause))
	}

	It("of the hub refuses unknown values, and a cluster that runs workloads", func() {
		Expect(releaseOn(hub, charts.Hub).Apply(ctx, charts.Hub, charts.Values{"replicas": 1})).To(MatchError(ContainSubstring("replicas")))
		Eventually(kubectl(hub, "run local --image=local")).Should(ContainSubstring("created"))
		Expect(releaseOn(hub, charts.Hub).Apply(ctx, charts.Hub, nil)).To(MatchError(And(ContainSubstring("default/local"), ContainSubstring("enableWorkload=true"))))
		must(kubectl(hub, "delete pod local --force")())
	})

	It("of the hub runs two restricted replicas, and keeps other workloads off", func() {
		must(kubectl(hub, "label namespace "+rig.Namespace+" pod-security.kubernetes.io/enforce=restricted")())
		Expect(releaseOn(hub, charts.Hub).Apply(ctx, charts.Hub, nil)).To(Succeed())
		Eventually(kubectl(hub, "get pdb hub-agent -n "+rig.Namespace+" -o jsonpath={.status.currentHealthy}")).Should(Equal("2"))
		Eventually(func() error {
			_, err := kubectl(hub, "run local --image=local --dry-run=server")()
			return err
		}).Should(MatchError(ContainSubstring("the hub runs no workloads")))
		leader = runPod(hub, charts.Hub)
		Eventually(leader.Err).Should(gbytes.Say("Starting workers"))
		standby = runPod(hub, charts.Hub)
	})

	It("has roles for fleet admins, tenants and viewers", func() {
		must(kubectl(hub, "create namespace shop")())
		for user, role := range map[string]string{"boss": "flotilla:fleet-admin", "watcher": "flotilla:viewer"} {
			must(kubectl(hub, "create clusterrolebinding "+user+" --user="+user+" --clusterrole="+role)())
		}
		for _, role := range []string{"admin", "edit"} {
			must(kubectl(hub, "create rolebinding -n shop "+role+" --user="+role+" --clusterrole="+role)())
		}
		for _, allowed := range []string{"create crp --as boss", "delete memberclusters --as boss", "list crp --as watcher", "create rp -n shop --as admin"} {
			Eventually(kubectl(hub, "auth can-i "+allowed)).Should(HaveSuffix("yes"))
		}
		for _, refused := range []string{
			"update clusterbindings -A --as boss", "create crp --as watcher", "get clusterbindings -A --as watcher",
			"get resourceenvelopes -n shop --as watcher", "create crp --as admin", "create rp -n shop --as edit",
		} {
			Expect(kubectl(hub, "auth can-i "+refused)()).Error().To(MatchError(HaveSuffix("no\n")))
		}
	})

	It("prints what joining takes, and writes nothing", func() {
		for side, c := range map[string]*rig.Cluster{"hub": hub, "member": stranger} {
			printing := plugin("join printed --print=" + side)
			Eventually(printing).Should(gexec.Exit(0))
			Expect(kubectl(c, "apply --server-side --force-conflicts --dry-run=server -f -", string(printing.Out.Contents()))()).To(ContainSubstring("serviceaccount/"))
		}
		Expect(kubectl(hub, "get memberclusters -o name")()).To(BeEmpty())
	})

	It("joins a member by one command, and places on it", func() {
		join()
		Expect(kubectl(hub, "get memberclusters -l env=prod -o name")()).To(HaveSuffix("/east"))
		must(kubectl(hub, "create configmap settings -n shop --from-literal=text=first")())
		must(kubectl(hub, "apply -f -", shop)())
		Eventually(settings(".data.text")).Should(Equal("first"))
		placedUID = must(settings(".metadata.uid")())

		By("running it again")
		Eventually(plugin("join east --member-kubeconfig " + member.Kubeconfig)).Should(gexec.Exit(0))
		Expect(releaseOn(member, charts.Member).Values).To(HaveKeyWithValue("logVerbosity", BeEquivalentTo(1)))
		Expect(kubectl(hub, "get memberclusters -l env=prod -o name")()).To(HaveSuffix("/east"))
	})

	It("pins a name to a cluster, and insists on verified TLS", func() {
		refuses("join east --member-kubeconfig "+stranger.Kubeconfig, "belongs to another cluster")
		refuses("join west --member-kubeconfig "+member.Kubeconfig, "already joined as east")
		refuses("join west --member-kubeconfig "+hub.Kubeconfig, "are one cluster")
		refuses("join west --print --insecure-skip-tls-verify", "verified TLS")
		refuses("join west --print --hub-url http://127.0.0.1:1", "verified TLS")
		refuses("leave east --member-kubeconfig "+stranger.Kubeconfig, "has no agent for east")

		plain := filepath.Join(scratch, "plain")
		Expect(os.WriteFile(plain, []byte(strings.Replace(string(must(os.ReadFile(hub.Kubeconfig))), "https://", "http://", 1)), 0o600)).To(Succeed())
		out, _ := exec.Command(filepath.Join(binaries, "memberagent"), "--cluster-name=east", "--hub-kubeconfig="+plain).CombinedOutput()
		Expect(string(out)).To(ContainSubstring("verified TLS"))
	})

	It("by Helm alone takes a second agent only under another hub's name", func() {
		flags, helm := genericclioptions.NewConfigFlags(true), action.NewConfiguration()
		*flags.KubeConfig = member.Kubeconfig
		Expect(helm.Init(flags, "default", "secret")).To(Succeed())
		second := func(values charts.Values) error {
			install := action.NewInstall(helm)
			install.Namespace, install.ReleaseName, install.DryRunStrategy = "default", "second", action.DryRunServer
			chart, values, err := charts.Member.Load(values)
			Expect(err).NotTo(HaveOccurred())
			_, err = install.Run(chart, values)
			return err
		}
		Expect(second(charts.Values{"clusterName": "west"})).To(MatchError(ContainSubstring("one-agent-for-each-hub-name")))
		Expect(second(charts.Values{"clusterName": "west", "hub": charts.Values{"name": "other"}})).To(Succeed())
	})

	It("gives a token that can renew itself alone, and sorts a member's requests into their own queues", func() {
		token := func() string {
			secret := &corev1.Secret{}
			Expect(member.Client.Get(ctx, client.ObjectKey{Namespace: rig.Namespace, Name: "hub-kubeconfig"}, secret)).To(Succeed())
			return string(secret.Data[credentials.TokenKey])
		}
		first, asMember := token(), rest.AnonymousClientConfig(hub.Admin)
		asMember.BearerToken = first
		renewer := must(credentials.NewRenewer(asMember, member.Admin, rig.Namespace, "hub-kubeconfig"))
		must(renewer.RenewIfDue(ctx, time.Now().Add(2*24*time.Hour)))
		Expect(token()).To(Equal(first))
		must(renewer.RenewIfDue(ctx, time.Now().Add(3*24*time.Hour)))
		Expect(token()).NotTo(Equal(first))
		const account = "system:serviceaccount:" + rig.Namespace + ":east-hub-cluster-access"
		Expect(kubectl(hub, "create token hub-agent -n "+rig.Namespace+" --as "+account)()).Error().To(MatchError(ContainSubstring("forbidden")))

		Eventually(agent.Terminate()).Should(gexec.Exit(0))
		agent = runPod(member, charts.Member)
		edit("renewed")
		for _, flow := range []string{"heartbeats", "hub-agent", "members"} {
			Expect(kubectl(hub, "get --raw /metrics")()).To(MatchRegexp(`dispatched_requests_total\{flow_schema="flotilla-%[1]s",priority_level="flotilla-%[1]s"\} [1-9]`, flow))
		}
	})

	It("hands over to the second replica", func() {
		Expect(standby.Err).NotTo(gbytes.Say("Starting workers"))
		Eventually(leader.Terminate()).Should(gexec.Exit(0))
		edit("handed-over")
	})

	It("upgrades its CRDs, and keeps them and their resources through an uninstall", func() {
		const shortNames = "get crd memberclusters.cluster.kubernetes-fleet.io -o jsonpath={.spec.names.shortNames}"
		// As if an older release had installed it.
		must(kubectl(hub, `patch crd memberclusters.cluster.kubernetes-fleet.io --type=json -p [{"op":"remove","path":"/spec/names/shortNames"}]`)())
		Expect(releaseOn(hub, charts.Hub).Apply(ctx, charts.Hub, charts.Values{"metricsPort": 8443})).To(Succeed())
		Expect(kubectl(hub, shortNames)()).To(ContainSubstring("cluster"))

		Eventually(standby.Terminate()).Should(gexec.Exit(0))
		Expect(releaseOn(hub, charts.Hub).Uninstall()).To(Succeed())
		Expect(kubectl(hub, "get crp,memberclusters -o name")()).To(And(ContainSubstring("/shop"), ContainSubstring("/east")))
		Expect(releaseOn(hub, charts.Hub).Apply(ctx, charts.Hub, nil)).To(Succeed())
		leader = runPod(hub, charts.Hub)
		edit("reinstalled")
	})

	It("keeps the member's objects when it leaves, and takes them up when it returns", func() {
		leaving := plugin("leave east --member-kubeconfig " + member.Kubeconfig)
		Eventually(leaving).Should(gexec.Exit(0))
		Expect(leaving).To(gbytes.Say("ClusterResourcePlacement shop stay"))
		Eventually(agent.Terminate()).Should(gexec.Exit(0))
		Expect(releaseOn(member, charts.Member).Values).To(BeNil())
		Expect(kubectl(hub, "get serviceaccounts -n "+rig.Namespace+" -o name")()).NotTo(ContainSubstring("east"))
		join()
		edit("rejoined")
	})

	It("keeps them too when the CRDs are deleted, and when the cluster is given up", func() {
		must(kubectl(hub, "delete crd clusterresourceplacements.placement.kubernetes-fleet.io")())
		Eventually(kubectl(hub, "get clusterbindings -A -o name")).Should(BeEmpty())
		Eventually(agent.Terminate()).Should(gexec.Exit(0))
		Eventually(plugin("leave east --force")).Should(gexec.Exit(0))
		Eventually(leader.Terminate()).Should(gexec.Exit())
		Expect(releaseOn(member, charts.Member).Uninstall()).To(Succeed())
		Expect(releaseOn(hub, charts.Hub).Uninstall()).To(Succeed())
		must(kubectl(hub, "delete crd -l app.kubernetes.io/managed-by=Helm")())
		Expect(kubectl(hub, "get crd -o name")()).To(BeEmpty())

		Expect(releaseOn(hub, charts.Hub).Apply(ctx, charts.Hub, nil)).To(Succeed())
		Eventually(kubectl(hub, "apply -f -", shop)).Should(ContainSubstring("created"))
		leader = runPod(hub, charts.Hub)
		join()
		edit("restored")
	})
})
