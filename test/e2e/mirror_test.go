package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("Mirrored totals", func() {
	const mirrored = `reportBackStrategy: {type: Mirror, destination: OriginalResource}`
	// onHub gives the hub's Deployment as available/updated/all, and whether its generation is observed.
	onHub := func(app string) func() (string, error) {
		return func() (string, error) {
			web, err := read(hub, webDeployment(app))()
			return fmt.Sprintf("%d/%d/%d %t", web.Status.AvailableReplicas, web.Status.UpdatedReplicas, web.Status.Replicas, web.Status.ObservedGeneration == web.Generation), err
		}
	}

	It("follow divided replicas through a scaling, so that kubectl can wait for it", func() {
		app := newApp(4)
		place(app, `strategy: {`+mirrored+`}`, `policy: {replicaScheduling: {type: Weighted}}`)
		Eventually(onHub(app)).Should(Equal("4/4/4 true"))
		Expect(kubectl(hub, "scale", "-n", app, "deployment/web", "--replicas=7")).Error().NotTo(HaveOccurred())
		Expect(kubectl(hub, "rollout", "status", "-n", app, "deployment/web", "--timeout=1m")).To(ContainSubstring("successfully rolled out"))
		Expect(onHub(app)()).To(Equal("7/7/7 true"))
	})

	It("observe a generation only once every cluster has it", func() {
		app := newApp(1)
		p := place(app, `strategy: {type: External, `+mirrored+`}`)
		apply(hub, `{apiVersion: %s, kind: ClusterStagedUpdateStrategy, metadata: {name: %s}, spec: {stages: [
			{name: staging, labelSelector: {matchLabels: {env: staging}}, afterStageTasks: [{type: Approval}]}, {name: rest, maxConcurrency: 2,
			labelSelector: {matchExpressions: [{key: env, operator: NotIn, values: [staging]}]}}]}}`, tenantAPI, app)
		release := func(halfway string) {
			GinkgoHelper()
			run := startRun(p, "")
			awaitRun(run, "Progressing", "False", "UpdateRunWaiting")
			Eventually(onHub(app)).Should(Equal(halfway))
			approveStaging(run)
			awaitSuccess(run)
			Eventually(onHub(app)).Should(Equal("3/3/3 true"))
		}
		release("1/1/1 false")
		useImage(app, "web:2")
		Eventually(onHub(app)).Should(Equal("3/0/3 false"))
		release("3/1/3 false")
	})
})
