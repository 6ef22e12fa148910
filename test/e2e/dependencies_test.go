package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"flotilla.dev/flotilla/apis/placement"
)

var _ = Describe("Dependencies", func() {
	const (
		bringing    = `includeDependencies: true`
		webSelector = `{group: apps, version: v1, kind: Deployment, name: web}`
	)
	refer := func(app, envFrom string) {
		GinkgoHelper()
		patch(hub, webDeployment(app), `{"spec":{"template":{"spec":{"containers":[{"name":"web","image":"web:1","envFrom":[%s]}]}}}}`, envFrom)
	}
	const toSettings = `{"configMapRef":{"name":"settings"}}`

	It("travel in both scopes and at two paces, show in the CLI, and stay until the last placement goes", func() {
		app := newApp(0)
		refer(app, toSettings+`,{"secretRef":{"name":"login"}}`)
		rolling := placeAs(crp(app), bringing, allAtOnce,
			`resourceSelectors: [{group: "", version: v1, kind: Namespace, name: `+app+`, selectionScope: NamespaceWithResourceSelectors}, `+webSelector+`]`)
		Eventually(conditionsOf(rolling)).Should(include("ResourcesSelected", "False", "SelectorMatchedNothing", `Secret named "login", which Deployment `+app+"/web needs"))
		apply(hub, `{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: %s}}`, app)
		awaitIndex(rolling, "1")
		Expect(conditionsOf(rolling)()).NotTo(ContainElement(HaveField("Type", placement.ConditionResourcesSelected)))
		login := &corev1.Secret{ObjectMeta: named(app, "login")}
		Expect(holders(login)()).To(Equal(allMembers))
		made := must(uids(configMap(app, "settings"))())

		By("bringing the same ConfigMap for a CronJob in an envelope, by a staged run")
		apply(hub, `{apiVersion: %s, kind: ResourceEnvelope, metadata: {name: nightly, namespace: %[2]s}, data: {a: {apiVersion: batch/v1, kind: CronJob,
			metadata: {name: nightly, namespace: %[2]s}, spec: {schedule: "@daily", suspend: true, jobTemplate: {spec: {template: {spec: {restartPolicy: Never,
			containers: [{name: job, image: job, envFrom: [%s]}]}}}}}}}}`, tenantAPI, app, toSettings)
		staged := placeAs(rp(app, "nightly"), bringing, externalStrategy, `resourceSelectors: [{group: placement.kubernetes-fleet.io, version: v1, kind: ResourceEnvelope}]`)
		apply(hub, `{apiVersion: %s, kind: StagedUpdateStrategy, metadata: {name: nightly, namespace: %s}, spec: {stages: [{name: all, labelSelector: {}, maxConcurrency: 3}]}}`, tenantAPI, app)
		awaitSuccess(startRun(staged, ""))
		Expect(cli("owner", "cm/settings", "-n", app)).To(cliPrints(0, "ClusterResourcePlacement "+app, "ResourcePlacement "+app+"/nightly"))
		Expect(cli("render", app, "--cluster", "member-1", "--revision", "hub")).To(cliPrints(0, "greeting: hello", "name: login"))

		edit := fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings, namespace: %s}\ndata: {greeting: edited}", app)
		Expect(planned(edit).Placements).To(ConsistOf(HaveField("Name", app), HaveField("Name", "nightly")))
		setGreeting(app, "edited")
		awaitIndex(rolling, "2")
		Expect(greetings(app)()).To(Equal(everywhere("edited")))
		Eventually(read(hub, binding(staged, "member-1"))).Should(HaveField("Status.Message", ContainSubstring("whose copy differs")))
		awaitSuccess(startRun(staged, ""))

		By("dropping the references")
		refer(app, "")
		awaitIndex(rolling, "3")
		Eventually(holders(login)).Should(BeEmpty())
		Eventually(read(members[0], configMap(app, "settings"))).Should(HaveField("Annotations", HaveKeyWithValue(placement.PlacedByAnnotation, app+"/nightly")))
		Expect(uids(configMap(app, "settings"))()).To(Equal(made))
		Expect(greetings(app)()).To(Equal(everywhere("edited")))
		remove(hub, staged)
		Eventually(holders(configMap(app, "settings"))).Should(BeEmpty())
	})

	It("are denied to an account that may not read them, in the same words whether or not they exist", func() {
		t := newTenant()
		t.write("v1", "Secret", "present", "")
		t.write(tenantRBAC, "Role", "deployer", `rules: [{apiGroups: [apps], resources: [deployments], verbs: [`+placingVerbs+`]}]`)
		t.write(tenantRBAC, "RoleBinding", "deployer", `roleRef: {kind: Role, name: deployer}, subjects: [{kind: ServiceAccount, name: deployer}]`)
		for _, name := range []string{"present", "absent"} {
			refer(t.namespace, `{"secretRef":{"name":"`+name+`"}}`)
			p := placeAs(rp(t.namespace, "app"), bringing, `resourceSelectors: [`+webSelector+`]`, `strategy: {applyStrategy: {serviceAccountName: deployer}}`)
			awaitForbidden(p, "deployer may not get secrets.")
			Expect(t.statusText()).NotTo(ContainSubstring(name))
			Expect(resourceSnapshots(p)()).To(BeEmpty())
			remove(hub, p)
		}
	})
})
