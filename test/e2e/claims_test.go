package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

var _ = Describe("A StatefulSet's claim", func() {
	It("outlives the set in an automatic rollback, whatever its retention policy", func() {
		app := newApp(0)
		p := awaitAvailable(place(app, `policy: {placementType: PickFixed, clusterNames: [member-1]}`, `strategy: {rollingUpdate: {onFailure: Rollback}}`))
		Eventually(statusOf(p)).Should(HaveField("LastAvailable", Not(BeNil())))
		apply(hub, `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, namespace: %s}, spec: {selector: {matchLabels: {app: db}},
			template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "db:broken"}]}}, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete},
			volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}`, app)
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: named(app, "data-db-0")}
		Eventually(read(members[0], claim)).Should(HaveField("OwnerReferences", HaveLen(1)))
		before := get(members[0], claim).UID

		patch(hub, p, `{"spec":{"strategy":{"rollingUpdate":{"progressDeadlineSeconds":1}}}}`)
		Eventually(holders(&appsv1.StatefulSet{ObjectMeta: named(app, "db")})).Should(BeEmpty())
		Eventually(holders(&corev1.Pod{ObjectMeta: named(app, "db-0")})).Should(BeEmpty(), "the garbage collector has been")
		Expect(get(members[0], claim)).To(And(HaveField("UID", before), HaveField("OwnerReferences", BeEmpty()), HaveField("DeletionTimestamp", BeNil())))
	})
})
