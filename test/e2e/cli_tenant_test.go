package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("kubectl fleet plan, for a ResourcePlacement,", func() {
	It("refuses what the hub would, as far as the user may ask", func() {
		t := newTenant()
		app := t.namespace
		placing := func(kind string, more ...string) string {
			return planPlacement(app, "app", append(more, `resourceSelectors: [{group: "", version: v1, kind: `+kind+`}]`)...)
		}
		as := func(user string, documents ...string) cliResult {
			return cli("plan", "-f", planFile(documents...), user)
		}
		const account = "strategy: {applyStrategy: {serviceAccountName: deployer}}"
		grant := func(verbs string) string {
			return fmt.Sprintf(`apiVersion: %[1]s
kind: Role
metadata: {name: deployer, namespace: %[2]s}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [%[3]s]}]`, tenantRBAC, app, verbs)
		}
		bind := fmt.Sprintf("apiVersion: %s\nkind: RoleBinding\nmetadata: {name: deployer, namespace: %s}\n"+
			"roleRef: {kind: Role, name: deployer}\nsubjects: [{kind: ServiceAccount, name: deployer}]", tenantRBAC, app)

		By("trying the rights in the files")
		Expect(cliPlan(placing("ConfigMap", account))).To(And(cliOmits("Gains"), cliPrints(1, "Refused: ServiceAccount "+app+"/deployer may not get, list configmaps")))
		Expect(cliPlan(placing("ConfigMap", account), grant("get, list"), bind)).To(cliPrints(1, "Refused: …may not create, patch, delete configmaps"))
		Expect(cliPlan(placing("ConfigMap", account), grant(placingVerbs), bind)).To(And(cliOmits("Refused"), cliPrints(1, "Gains member-1")))
		t.allow(hub, "deployer", "get, list", "configmaps")
		Expect(cliPlan(placing("ConfigMap", account), grant(placingVerbs))).To(And(cliOmits("Refused"), cliPrints(1, "Not checked: The files edit roles")))

		By("serving the tenant, who may not read the fleet")
		apply(hub, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: quota, namespace: %s}}`, app)
		Expect(as("--as=tenant", placing("ConfigMap"))).To(And(cliOmits("Refused"),
			cliPrints(1, "ResourcePlacement "+app+"/app added", "your own rights in the namespace stood in", "Plan: 1 change on the hub, and the members are not planned")))
		denial := "may not create, patch, delete resourcequotas"
		Expect(as("--as=tenant", placing("ResourceQuota"))).To(cliPrints(1, "Refused: …"+denial))
		Eventually(conditionsOf(t.place("", "ResourceQuota"))).Should(include("Scheduled", "False", "Forbidden", denial))

		By("saying so to someone who may not ask")
		reader := cliUser(app, `{apiGroups: [placement.kubernetes-fleet.io, ""], resources: [resourceplacements, resourcequotas, namespaces], verbs: [get, list, patch]}`)
		Eventually(func() cliResult {
			return as(reader, "apiVersion: v1\nkind: ResourceQuota\nmetadata: {name: quota, namespace: "+app+", labels: {a: b}}")
		}).Should(cliPrints(1, "Not checked: Whether the hub lets its account place this is not known"))
	})
})
