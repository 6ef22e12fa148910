package e2e

import (
	"encoding/json"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/plan"
)

func planDeployment(app string, replicas int, image string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: %s}
spec: {replicas: %d, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: %q}]}}}`, app, replicas, image)
}

// cliPlan runs `plan` for people.
func cliPlan(documents ...string) cliResult {
	GinkgoHelper()
	return cli("plan", "-f", planFile(documents...))
}

var _ = Describe("kubectl fleet, with divided replicas,", func() {
	It("shows and plans shares, and waits for a scale and a move", func() {
		quiet()
		app := newApp(9)
		web, weighed := "Deployment "+app+"/web", func(first, second, third int) string {
			return planPlacement("", app, planSelecting(app), "policy: {"+weighing(first, second, third)+"}")
		}
		place(app, "policy: {"+weighing(1, 2, 0)+"}")
		Expect(cli("rollout", "status", app)).To(cliPrints(0, "3/3 clusters ready; 9/9 replicas ready"))
		Expect(cli("status", app)).To(cliPrints(0, web+" 9/9 3/3 on member-1 6/6 on member-2"))
		Expect(cli("explain", app, "--cluster", "member-3")).To(cliPrints(0, web+" 9/9 none on member-3"))
		Expect(cli("render", app, "--cluster", "member-2")).To(cliPrints(0, "replicas: 6"))
		Expect(cli("drain", "member-2", "--dry-run")).To(cliPrints(0, "Replicas of "+web+": 3 → 9 on member-1; 6 → 0 on member-2."))

		By("scaling")
		Expect(cliPlan(planDeployment(app, 6, "web:1"))).To(And(cliOmits("Wave"), cliOmits("On member"),
			cliPrints(1, "Replicas of "+web+": 9 → 6 3 → 2 on member-1 6 → 4 on member-2", "at once, with no rollout")))
		Expect(cliPlan(planDeployment(app, 6, "web:2"))).To(And(cliOmits("replicas: 6"),
			cliPrints(1, "9 → 6", "+ - image: web:2", "Wave 3: update member-3", "does not wait for the rollout")))
		start := stop("hub-agent")
		scaleTo(app, 6)
		Expect(cli("rollout", "status", app, "--timeout", "1s")).To(cliFails(1, "has not finished"))
		start()
		Expect(cli("rollout", "status", app)).To(cliPrints(0, "rolled out: revision 0", "/6 replicas ready"))
		Expect(running(app)()).To(Equal([]int{2, 4, 0}))
		Expect(cli("rollout", "diff", app, "--to", "hub")).To(cliPrints(0, "0 changes"))

		By("moving")
		Expect(cliPlan(weighed(1, 0, 2))).To(cliPrints(1, "4 → 0 on member-2 0 → 4 on member-3 2 → 2 on member-1",
			"Wave 1: grow member-3 Wave 2: grow member-3; shrink member-2 Wave 3: shrink member-2"))
		Expect(cliPlan(planPlacement("", app, planSelecting(app), "policy: {replicaScheduling: {type: Duplicated, weights: null}}"))).To(cliPrints(1, "6 → 18", "0 → 6 on member-3"))
		uncordon := cordon(members[2])
		place(app, "policy: {"+weighing(1, 0, 2)+"}")
		Eventually(cliAgain("status", app)).Should(cliPrints(0, "member-2 keeps replicas of "+web, "0/4 on member-3 4/0 on member-2"))
		Expect(cli("rollout", "status", app, "--timeout", "1s")).To(cliFails(1, "has not finished"))
		uncordon()
		Expect(cli("rollout", "status", app)).To(cliPrints(0))
		Expect(running(app)()).To(Equal([]int{2, 0, 4}))

		By("draining nothing of a placement whose weights the hub refuses")
		patch(hub, crp(app), `{"spec":{"policy":{"replicaScheduling":{"weights":[{"weight":1,"labelSelector":{"matchLabels":{"a b":"c"}}}]}}}}`)
		Expect(cli("drain", "member-1", "--dry-run")).To(cliPrints(1, app+" Would stay …the policy is invalid"))
	})

	It("says what does not fit, in a namespace", func() {
		app := newApp(2)
		patch(hub, webDeployment(app), `{"spec":{"template":{"spec":{"containers":[{"name":"web","image":"web:1","resources":{"requests":{"cpu":"100"}}}]}}}}`)
		placeInTeam(app, `policy: {replicaScheduling: {type: Capacity}}`)
		Eventually(cliAgain("status", "web", "-n", app)).Should(cliPrints(0, "Unfit:", "2 of the 2 replicas", "UNFIT …"+"\nDeployment "+app+"/web 0/2 2"))
		scaled := get(hub, webDeployment(app))
		scaled.APIVersion, scaled.Kind, scaled.ManagedFields, scaled.ResourceVersion, *scaled.Spec.Replicas = "apps/v1", "Deployment", nil, "", 5
		Expect(cliPlan(string(must(json.Marshal(scaled))))).To(cliPrints(1, "2 → 5", "5 of the 5 replicas"))
	})

	It("shows a failover, succeeds without the failed cluster, and fails back as the dry run said", func() {
		app, divided, staged := newApp(1), newApp(6), newApp(0)
		p, shared := place(app, failingOver(1)), place(divided, `policy: {failover: {afterSeconds: 600}, `+weighing(1, 0, 1)+`}`)
		// Only the silence is to count as a failure, not a slow start.
		failAfter := func(seconds int) {
			for _, p := range []placement.Placement{p, shared} {
				patch(hub, p, `{"spec":{"policy":{"failover":{"afterSeconds":%d}}}}`, seconds)
			}
		}
		external := placeInTeam(staged, externalStrategy, failingOver(1))
		stageBy(external, "")
		awaitSuccess(startRun(external, ""))
		awaitAvailable(p)
		awaitAvailable(shared)
		failAfter(1)

		uncordon := cordon(members[1])
		revive := stop("member-1-agent")
		Eventually(cliAgain("status", app)).Should(cliPrints(0, "member-1 Vacating 0 It failed over, as it was silent. Its copy stays until its successor is available."))
		Expect(cli("explain", app)).To(cliPrints(0, "member-2 Picked", "member-1 Refused …failed over from it (Silent)"))
		uncordon()
		Expect(cli("rollout", "status", app)).To(cliPrints(0, "1/1 clusters ready, 1 failed over"))
		Expect(cli("rollout", "status", divided)).To(cliPrints(0, "1 failed over; 6/6 replicas ready"))
		failAfter(600)
		Expect(cli("status", divided)).To(cliPrints(0, "6/6 on member-3", "member-1 FailedOver 0 It failed over, as it was silent. Its share goes to the others."))
		Eventually(cliAgain("status", "web", "-n", staged)).Should(cliPrints(0, "member-1 FailedOver"))
		Expect(cli("rebalance", app, "--dry-run")).To(Equal(cliResult{Stdout: "No changes.\n"}))

		revive()
		awaitReachable("member-1")
		Eventually(exists(hub, binding(p, "member-1"))).Should(BeFalse())
		Eventually(running(divided)).Should(Equal([]int{0, 0, 6}))
		Expect(cli("rollout", "status", divided)).To(cliPrints(0))
		mark := must(hub.Mark())
		Expect(cli("rebalance", divided, "--dry-run")).To(cliPrints(0, "0 → 3 on member-1 6 → 3 on member-3", "Wave 1: grow member-1 Wave 2: grow member-1; shrink member-3"))
		Expect(cli("rebalance", "web", "-n", staged, "--dry-run")).To(cliPrints(0, "Gains member-1 Loses member-2", "an update run is needed"))
		var dry plan.Plan
		Expect(json.Unmarshal([]byte(cli("rebalance", app, "--dry-run", "-o", "json").Stdout), &dry)).To(Succeed())
		Expect(dry.Placements).To(ConsistOf(And(HaveField("Gained", []string{"member-1"}), HaveField("Lost", []string{"member-2"}))))
		Expect(must(mark.RequestsBy("admin")).Writes()).To(BeEmpty())

		Expect(cli("rebalance", "web", "-n", staged)).To(cliPrints(0, "a run is needed to move between clusters: kubectl fleet rollout start web -n "+staged))
		Expect(cli("rebalance", divided)).To(cliPrints(0, "is being rebalanced"))
		Expect(cli("rebalance", app, "-o", "yaml")).To(cliPrints(0, "name: "+app+" rebalance: "))
		Expect(cli("rollout", "status", app)).To(cliPrints(0))
		Expect(cli("rollout", "status", divided)).To(cliPrints(0))
		Expect(running(app)()).To(Equal([]int{1, -1, -1}))
		Expect(running(divided)()).To(Equal([]int{3, 0, 3}))
		Expect(cli("__complete", "rebalance", "")).To(cliPrints(0, app))
	})
})
