package e2e

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// closeUntil gives a cluster one window of an hour a year, until the spec ends.
func closeUntil(cluster string, opens time.Time) {
	GinkgoHelper()
	patch(hub, memberCluster(cluster), `{"spec":{"maintenanceWindows":[{"schedule":%q,"duration":"1h","timeZone":%q}]}}`,
		fmt.Sprintf("%d %d %d %d *", opens.Minute(), opens.Hour(), opens.Day(), opens.Month()), opens.Location().String())
	DeferCleanup(func() { patch(hub, memberCluster(cluster), `{"spec":{"maintenanceWindows":null}}`) })
}

var _ = Describe("dependsOn", func() {
	It("orders placements on each cluster, at first and in updates, and names what is missing or circular", func() {
		base, app := newApp(1), newApp(0)
		p := place(app, `dependsOn: [{name: `+base+`}]`)
		Eventually(conditionsOf(p)).Should(include("DependenciesValid", "False", "DependencyMissing", base))

		uncordon := cordon(members[1])
		dependency := place(base, allAtOnce)
		Eventually(greetings(app)).Should(Equal([]string{"hello", "", "hello"}))
		Eventually(statusOn(p, "member-2")).Should(haveCondition("RolloutStarted", "False", "RolloutNotStartedYet", "waits for ClusterResourcePlacement "+base))
		setGreeting(app, "edited") // the cluster that waits uses up no budget
		Eventually(greetings(app)).Should(Equal([]string{"edited", "", "edited"}))
		uncordon()
		awaitIndex(p, "1")

		useImage(base, "web:broken")
		Eventually(imageTags(base)).Should(Equal(everywhere("broken")))
		setGreeting(app, "too early")
		Consistently(greetings(app)).Should(Equal(everywhere("edited")))
		useImage(base, "web:2")
		awaitIndex(p, "2")

		patch(hub, dependency, `{"spec":{"dependsOn":[{"name":%q}]}}`, app)
		Eventually(conditionsOf(p)).Should(include("DependenciesValid", "False", "DependencyCycle", app+" -> "+base+" -> "+app))
		Eventually(conditionsOf(dependency)).Should(include("DependenciesValid", "False", "DependencyCycle"))
		patch(hub, dependency, `{"spec":{"dependsOn":null}}`)
		Eventually(statusOf(p)).Should(HaveField("Summary.Reason", ""))
	})

	It("holds a run in a namespace for a ClusterResourcePlacement, with no time counted against it", func() {
		base, app := newApp(0), newApp(0)
		p := placeInTeam(app, externalStrategy, `dependsOn: [{kind: ClusterResourcePlacement, name: `+base+`}]`)
		stageBy(p, "")
		place(base, `policy: {placementType: PickFixed, clusterNames: [member-1]}`)
		run := startRun(p, "")
		status := awaitRun(run, "Progressing", "True", "UpdateRunProgressing", "On member-2: It waits for ClusterResourcePlacement "+base)
		Expect(status.StagesStatus[2].Clusters).To(HaveEach(HaveField("Conditions", BeEmpty())))
		place(base, `policy: {placementType: PickFixed, clusterNames: [member-1, member-2, member-3]}`)
		awaitSuccess(run)
	})
})

var _ = Describe("A maintenance window", func() {
	It("holds new revisions and says until when, while drift is repaired and replicas scale", func() {
		app, staged := newApp(3), newApp(0)
		p := awaitAvailable(place(app, `policy: {replicaScheduling: {type: Weighted}}`))
		opens := time.Now().In(must(time.LoadLocation("Asia/Tokyo"))).Add(48 * time.Hour).Truncate(time.Minute)
		closeUntil("member-1", opens)
		external := place(staged, externalStrategy)
		stageBy(external, "")
		setGreeting(app, "edited")
		Eventually(greetings(app)).Should(Equal([]string{"hello", "edited", "edited"}))
		Eventually(statusOn(p, "member-1")).Should(haveCondition("RolloutStarted", "False", "RolloutNotStartedYet", opens.Format(time.RFC3339)))
		run := startRun(external, "")
		awaitRun(run, "Progressing", "True", "UpdateRunProgressing", opens.Format(time.RFC3339))

		patch(members[0], configMap(app, "settings"), `{"data":{"greeting":"drifted"}}`)
		scaleTo(app, 6)
		Eventually(running(app)).Should(Equal([]int{2, 2, 2}))
		Eventually(greetings(app)).Should(Equal([]string{"hello", "edited", "edited"}))

		closeUntil("member-1", time.Now().UTC().Add(-time.Minute))
		awaitIndex(p, "1")
		awaitSuccess(run)
	})
})
