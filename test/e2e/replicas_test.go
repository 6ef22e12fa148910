package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/test/rig"
)

// running returns how many replicas each member's Deployment asks for, in order; -1 where it is missing.
func running(app string) func() ([]int, error) {
	return func() (counts []int, err error) {
		for _, m := range members {
			web, getErr := read(m, webDeployment(app))()
			counts, err = append(counts, int(ptr.Deref(web.Spec.Replicas, -1))), errors.Join(err, client.IgnoreNotFound(getErr))
		}
		return counts, err
	}
}

func scaleTo(app string, replicas int) {
	GinkgoHelper()
	Expect(kubectl(hub, "scale", "-n", app, "deployment/web", "--replicas", strconv.Itoa(replicas))).Error().NotTo(HaveOccurred())
}

// weighing is part of a policy, with a weight for each member.
func weighing(first, second, third int) string {
	return fmt.Sprintf(`replicaScheduling: {type: Weighted, weights: [{clusterNames: [member-1], weight: %d},
		{labelSelector: {matchLabels: {env: canary}}, weight: %d}, {labelSelector: {}, weight: %d}]}`, first, second, third)
}

func awaitReplicas(p placement.Placement, total int) {
	GinkgoHelper()
	Eventually(statusOf(p)).Should(HaveField("Workloads", ConsistOf(And(HaveField("Desired", int32(total)), HaveField("Ready", int32(total))))))
}

// cordon keeps new pods from starting on a member, until the returned function is called or the spec ends.
func cordon(m *rig.Cluster) (uncordon func()) {
	GinkgoHelper()
	set := func(closed bool) {
		nodes := &corev1.NodeList{}
		Expect(m.Client.List(ctx, nodes)).To(Succeed())
		for _, node := range nodes.Items {
			patch(m, &node, `{"spec":{"unschedulable":%t}}`, closed)
		}
	}
	set(true)
	DeferCleanup(set, false)
	return func() { set(false) }
}

// placeInTeam places an app's Deployment from within its namespace.
func placeInTeam(app string, spec ...string) placement.Placement {
	GinkgoHelper()
	if !must(exists(hub, crp(app))()) {
		awaitAvailable(placeAs(crp(app), `resourceSelectors: [{group: "", version: v1, kind: Namespace, selectionScope: NamespaceOnly, name: `+app+`}]`))
	}
	return placeAs(rp(app, "web"), append(spec, `resourceSelectors: [{group: apps, version: v1, kind: Deployment, name: web}]`)...)
}

var _ = Describe("Divided replicas", func() {
	It("follow weights, scale without a rollout, and grow before they shrink", func() {
		app := newApp(9)
		p := awaitAvailable(place(app, `policy: {`+weighing(1, 2, 0)+`}`))
		Expect(running(app)()).To(Equal([]int{3, 6, 0}))
		awaitReplicas(p, 9)
		Expect(must(statusOf(p)()).Workloads[0].Clusters).To(Equal([]placement.ClusterReplicas{
			{ClusterName: "member-1", Desired: 3, Ready: 3}, {ClusterName: "member-2", Desired: 6, Ready: 6}}))

		By("scaling, also while suspended")
		patch(hub, p, `{"spec":{"suspend":true}}`)
		scaleTo(app, 3)
		Eventually(running(app)).Should(Equal([]int{1, 2, 0}))
		patch(hub, p, `{"spec":{"suspend":false}}`)
		scaleTo(app, 6)
		awaitReplicas(p, 6)
		Expect(running(app)()).To(Equal([]int{2, 4, 0}))
		Expect(resourceSnapshots(awaitAvailable(p))()).To(HaveLen(1))

		By("moving to a cluster on which nothing can start")
		uncordon := cordon(members[2])
		place(app, `policy: {`+weighing(1, 0, 2)+`}`)
		Eventually(running(app)).Should(Equal([]int{2, 4, 2}))
		Eventually(conditionsOf(p)).Should(include("ReplicasDivided", "Unknown", "ReplicasMoving", "member-2 keeps"))
		stop("hub-agent")()
		Consistently(running(app)).Should(Equal([]int{2, 4, 2}))
		uncordon()
		Eventually(running(app)).Should(Equal([]int{2, 0, 4}))
		Eventually(conditionsOf(p)).Should(include("ReplicasDivided", "True", "ReplicasDivided"))

		By("duplicating again")
		place(app, `policy: {replicaScheduling: {type: Duplicated}}`)
		awaitReplicas(p, 18)
		Expect(running(app)()).To(Equal([]int{6, 6, 6}))
	})

	It("book capacity once in a burst, pack, and say what does not fit", func() {
		// Each member has two nodes of 32 CPUs, and so room for four of these.
		var apps []string
		for range 3 {
			apps = append(apps, newApp(4))
			Expect(kubectl(hub, "set", "resources", "-n", apps[len(apps)-1], "deployment/web", "--requests=cpu=15")).Error().NotTo(HaveOccurred())
		}
		for _, app := range apps {
			place(app, `policy: {replicaScheduling: {type: Packed}}`)
		}
		var homes []int
		for _, app := range apps {
			awaitReplicas(crp(app), 4)
			Expect(running(app)()).To(ConsistOf(4, 0, 0))
			homes = append(homes, slices.Index(must(running(app)()), 4))
		}
		Expect(homes).To(ConsistOf(0, 1, 2))

		late := newApp(2)
		Expect(kubectl(hub, "set", "resources", "-n", late, "deployment/web", "--requests=cpu=15")).Error().NotTo(HaveOccurred())
		p := place(late, `policy: {replicaScheduling: {type: Capacity}}`)
		Eventually(conditionsOf(p)).Should(include("ReplicasDivided", "False", "ReplicasDoNotFit", "2 of the 2 replicas of Deployment "+late+"/web"))
		scaleTo(apps[0], 0)
		awaitReplicas(p, 2)
		Eventually(func() (int, error) { counts, err := running(late)(); return counts[homes[0]], err }).Should(Equal(2))
		Eventually(conditionsOf(p)).Should(include("ReplicasDivided", "True", "ReplicasDivided"))
	})

	It("are released in stages from a namespace, and scale between runs", func() {
		app := newApp(4)
		p := placeInTeam(app, externalStrategy, `policy: {`+weighing(1, 1, 2)+`}`)
		stageBy(p, `{type: Approval}`)
		run := startRun(p, "")
		awaitRun(run, "Progressing", "False", "UpdateRunWaiting")
		Expect(running(app)()).To(Equal([]int{1, -1, -1}))
		approveStaging(run)
		awaitSuccess(run)
		Expect(running(app)()).To(Equal([]int{1, 1, 2}))
		scaleTo(app, 8)
		awaitReplicas(p, 8)
		Expect(running(app)()).To(Equal([]int{2, 2, 4}))
		Eventually(statusOf(p)).Should(HaveField("Summary.Reason", ""))
	})

	It("cover StatefulSets and custom kinds, and pass over a cluster that an override keeps a workload off", func() {
		app := newApp(0)
		apply(hub, `
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: pools.%[1]s.example.com}, spec: {group: %[1]s.example.com, scope: Namespaced,
  names: {kind: Pool, plural: pools}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
  subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}}]}}
---
{apiVersion: %[1]s.example.com/v1, kind: Pool, metadata: {name: workers, namespace: %[1]s}, spec: {size: 6}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: %[1]s}, spec: {replicas: 2, selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "db:1"}]}}}}
---
{apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourceOverride, metadata: {name: db, namespace: %[1]s}, spec: {
  resourceSelectors: [{group: apps, version: v1, kind: StatefulSet, name: db}],
  policy: {overrideRules: [{overrideType: Delete, clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {env: canary}}}]}}]}}}`, app)
		p := placeAs(crp(app), `policy: {replicaScheduling: {type: Weighted}}`, `resourceSelectors: [{group: "", version: v1, kind: Namespace, name: `+app+`},
			{group: apiextensions.k8s.io, version: v1, kind: CustomResourceDefinition, name: pools.`+app+`.example.com}]`)
		Eventually(statusOf(p)).Should(HaveField("Workloads", ContainElement(And(HaveField("Kind", "StatefulSet"), HaveField("Clusters", ConsistOf(
			placement.ClusterReplicas{ClusterName: "member-1", Desired: 1, Ready: 1}, placement.ClusterReplicas{ClusterName: "member-3", Desired: 1, Ready: 1}))))))
		pool := &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": app + ".example.com/v1", "kind": "Pool", "metadata": map[string]any{"namespace": app, "name": "workers"}}}
		for _, m := range members {
			Eventually(read(m, pool)).Should(HaveField("Object", HaveKeyWithValue("spec", HaveKeyWithValue("size", int64(2)))))
		}
	})
})
