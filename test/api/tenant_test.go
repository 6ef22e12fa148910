package api_test

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// All may write the fleet's kinds in the namespace. They differ in what else they hold.
const (
	team = "team"

	teamAdmin  = "team-admin"
	teamEditor = "team-editor"
	// deployer may write ConfigMaps and two kinds that only members serve, and use one account and one placement.
	deployer   = "deployer"
	binder     = "binder"
	teamOwner  = "team-owner"
	fleetAdmin = "fleet-admin"
	// neighbor is an admin of another namespace.
	neighbor = "neighbor"
)

func inTeam(kind, fields string) *unstructured.Unstructured {
	GinkgoHelper()
	return objectOf(`apiVersion: placement.kubernetes-fleet.io/v1, kind: %s, metadata: {generateName: test-, namespace: %s}, %s`, kind, team, fields)
}

func placingAs(account string) string {
	return `spec: {resourceSelectors: [{group: "", version: v1, kind: ConfigMap}], strategy: {applyStrategy: {serviceAccountName: "` + account + `"}}}`
}

// carrying takes objects as "apiVersion kind", with any further fields after another space.
func carrying(objects ...string) string {
	for i, o := range objects {
		words := strings.SplitN(o+" ", " ", 3)
		objects[i] = fmt.Sprintf(`k%d: {apiVersion: %s, kind: %s, metadata: {name: a, namespace: %s}, %s}`, i, words[0], words[1], team, words[2])
	}
	return "data: {" + strings.Join(objects, ", ") + "}"
}

func bindingTo(kind, name string) string {
	return rbacVersion + " RoleBinding roleRef: {kind: " + kind + ", name: " + name + "}"
}

func overriding(group, kind, spec string) string {
	return fmt.Sprintf(`spec: {resourceSelectors: [{group: %q, version: v1, kind: %s, name: a}], %s}`, group, kind, spec)
}

// expectWrites tries each way of writing an object.
func expectWrites(user string, o *unstructured.Unstructured, want string) {
	GinkgoHelper()
	c := as(user)
	expectGuard(c.Create(ctx, o.DeepCopy(), client.DryRunAll), want)
	create(o)
	expectGuard(relabel(c, o), want)
	expectGuard(c.Delete(ctx, o, client.DryRunAll), want)
}

var _ = Describe("In a tenant's namespace", Ordered, ContinueOnFailure, func() {
	const (
		rbac           = "rbac.authorization.k8s.io"
		toOnePlacement = `placement: {name: web, scope: Namespaced}, `
	)
	patchRule := patching(`{op: add, path: /subjects, value: []}`)
	sixKinds := []string{"v1 ConfigMap", "v1 Secret", "v1 Service", "apps/v1 Deployment", "networking.k8s.io/v1 Ingress", "networking.k8s.io/v1 NetworkPolicy"}

	BeforeAll(func() {
		create(objectOf(`apiVersion: v1, kind: Namespace, metadata: {name: %s}`, team))
		bind(teamAdmin, team, "admin")
		bind(binder, team, "admin")
		bind(teamEditor, team, "edit")
		bind(neighbor, "default", "admin")
		for user, rules := range map[string][]string{
			teamAdmin: nil, teamEditor: nil, neighbor: nil, fleetAdmin: nil,
			teamOwner: {everything},
			binder: {
				`{apiGroups: [` + rbac + `], resources: [roles], verbs: [escalate]}`,
				`{apiGroups: [` + rbac + `], resources: [clusterroles], resourceNames: [auditor], verbs: [bind]}`,
			},
			deployer: {
				`{apiGroups: ["", example.com], resources: [configmaps, gateways, policies], verbs: [get, create, patch, delete]}`,
				`{apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}`,
				`{apiGroups: [""], resources: [serviceaccounts], resourceNames: [small], verbs: [impersonate]}`,
				`{apiGroups: [placement.kubernetes-fleet.io], resources: [resourceplacements], resourceNames: [web], verbs: [operate]}`,
			},
		} {
			grant(user, team, append(rules, `{apiGroups: [placement.kubernetes-fleet.io], resources: ["*"], verbs: [create, patch, delete]}`)...)
		}
		grant(fleetAdmin, "", `{apiGroups: [placement.kubernetes-fleet.io], resources: [clusterresourceplacements], verbs: [create]}`)
		// A controller fills the built-in roles.
		awaitRight(teamAdmin, `namespace: team, verb: list, resource: secrets`)
		awaitRight(teamAdmin, `namespace: team, verb: get, resource: configmaps`)
	})

	DescribeTable("a ResourcePlacement is for those who hold its account",
		func(user, account, want string) {
			expectWrites(user, inTeam("ResourcePlacement", placingAs(account)), want)
		},
		Entry("an admin, by default", teamAdmin, "", accepted),
		Entry("an admin, with any account", teamAdmin, "large", accepted),
		Entry("a fleet admin", fleetAdmin, "large", accepted),
		Entry("not an editor, by default", teamEditor, "", "name a ServiceAccount that you may impersonate"),
		Entry("not another namespace's admin", neighbor, "", "name a ServiceAccount that you may impersonate"),
		Entry("someone with one account", deployer, "small", accepted),
		Entry("but not with another", deployer, "large", "acts as ServiceAccount large"),
	)

	It("a ResourcePlacement's account changes only with the rights of both", func() {
		for _, change := range [][2]string{{"small", "large"}, {"large", "small"}, {"small", ""}, {"", "small"}} {
			o := create(inTeam("ResourcePlacement", placingAs(change[0])))
			expectGuard(as(deployer).Patch(ctx, o, mergePatch(placingAs(change[1]))), "impersonate")
			expectGuard(as(teamAdmin).Patch(ctx, o, mergePatch(placingAs(change[1]))), accepted)
		}
	})

	DescribeTable("runs and evictions are for admins, and those who may operate the placement", func(user, placement, want string) {
		expectWrites(user, inTeam("StagedUpdateRun", `spec: {stagedRolloutStrategyName: slow, placementName: `+placement+`}`), want)
		expectWrites(user, inTeam("ResourcePlacementEviction", `spec: {clusterName: east, placementName: `+placement+`}`), want)
	},
		Entry("an admin", teamAdmin, "db", accepted),
		Entry("an operator", deployer, "web", accepted),
		Entry("not the operator of another", deployer, "db", `ResourcePlacement db, so you need the verb "operate"`),
		Entry("not an editor", teamEditor, "web", `the verb "operate"`),
	)

	DescribeTable("an envelope carries only what its author may write",
		func(user, data, want string) { expectWrites(user, inTeam("ResourceEnvelope", data), want) },
		Entry("ordinary kinds", teamAdmin, carrying(append(sixKinds, sixKinds...)...), accepted),
		Entry("fifty objects", teamAdmin, "data: {"+repeat(50, `k#: {apiVersion: v1, kind: ConfigMap}`)+"}", accepted),
		Entry("too many kinds to check", teamAdmin, carrying(append([]string{"batch/v1 Job"}, sixKinds...)...), "split this by kind"),
		Entry("a quota", teamAdmin, carrying("v1 ConfigMap", "v1 ResourceQuota"), "this changes resourcequotas on members"),
		Entry("a quota, by a fleet admin", fleetAdmin, carrying("v1 ResourceQuota"), accepted),
		Entry("a quota, with all rights", teamOwner, carrying("v1 ResourceQuota"), accepted),
		Entry("a ClusterRoleBinding", teamAdmin, carrying(rbacVersion+" ClusterRoleBinding"), "clusterrolebindings."+rbac),
		Entry("a Secret that may be written but not read", deployer, carrying("v1 Secret"), "this changes secrets"),
		Entry("kinds that only members serve", deployer, carrying("example.com/v1 Gateway", "example.com/v1 Policy"), accepted),
		Entry("another such kind", deployer, carrying("example.com/v1 Mesh"), "meshes.example.com"),
		Entry("a binding to a role that an admin holds", teamAdmin, carrying(bindingTo("ClusterRole", "edit")), accepted),
		Entry("a binding, by an editor", teamEditor, carrying(bindingTo("ClusterRole", "view")), "you need"),
		Entry("a binding to cluster-admin", teamAdmin, carrying(bindingTo("ClusterRole", "view"), bindingTo("ClusterRole", "cluster-admin")), "ClusterRole/cluster-admin"),
		Entry("a binding to a Role that has a harmless name", teamAdmin, carrying(bindingTo("Role", "view")), "to Role/view"),
		Entry("a binding with the right to bind", binder, carrying(bindingTo("ClusterRole", "auditor")), accepted),
		Entry("too many roles to check", binder, carrying(bindingTo("ClusterRole", "admin"), bindingTo("ClusterRole", "edit"),
			bindingTo("ClusterRole", "view"), bindingTo("ClusterRole", "auditor"), bindingTo("ClusterRole", "cluster-admin")), "split the envelope"),
		Entry("a Role", teamAdmin, carrying(rbacVersion+" Role"), `the verb "escalate"`),
		Entry("a Role, with the right to escalate", binder, carrying(rbacVersion+" Role"), accepted),
	)

	It("a tenant cannot take a fleet admin's quota out of an envelope, nor slip one in", func() {
		for _, change := range [][2]string{{"v1 ResourceQuota", "v1 ConfigMap"}, {"v1 ConfigMap", "v1 ResourceQuota"}} {
			o := create(inTeam("ResourceEnvelope", carrying(change[0])))
			expectGuard(as(teamAdmin).Patch(ctx, o, mergePatch(carrying(change[1]))), "resourcequotas")
		}
	})

	DescribeTable("an override reaches only what its author may write",
		func(user, spec, want string) { expectWrites(user, inTeam("ResourceOverride", spec), want) },
		Entry("a Secret", teamAdmin, overriding("", "Secret", patchRule), accepted),
		Entry("a Secret that may not be read", deployer, overriding("", "Secret", patchRule), "this changes secrets"),
		Entry("leaving a quota out", teamAdmin, overriding("", "ResourceQuota", deleteRule), "this changes resourcequotas"),
		Entry("a binding's subjects", teamAdmin, overriding(rbac, "RoleBinding", patchRule), `the verb "bind"`),
		Entry("those of a ClusterResourcePlacement", teamAdmin, overriding(rbac, "RoleBinding", `placement: {name: web}, `+patchRule), `the verb "bind"`),
		Entry("those of a ResourcePlacement, which the hub judges", teamAdmin, overriding(rbac, "RoleBinding", toOnePlacement+patchRule), accepted),
		Entry("leaving a binding out", teamAdmin, overriding(rbac, "RoleBinding", deleteRule), accepted),
		Entry("a Role's rules", teamAdmin, overriding(rbac, "Role", patchRule), `the verb "escalate"`),
		Entry("a Role's rules, with the right to escalate", binder, overriding(rbac, "Role", patchRule), accepted),
	)

	It("a time that the hub could not decode is refused", func() {
		request := create(inTeam("ApprovalRequest", approvals["ApprovalRequest"]))
		for time, want := range map[string]string{"2026-01-02t03:04:05z": "should match", "2026-01-02T03:04:05.5+01:00": accepted} {
			status := `status: {conditions: [{type: Approved, status: "True", reason: Fine, message: "", lastTransitionTime: "` + time + `"}]}`
			expectVerdict(hub.Client.Status().Patch(ctx, request, mergePatch(status)), want)
		}
	})
})

var _ = It("Only a ResourcePlacement can name a ServiceAccount", func() {
	const named = `strategy: {applyStrategy: {serviceAccountName: deployer}}`
	placements.only("ResourcePlacement").creating(named, accepted)
	placements.only("ClusterResourcePlacement").creating(named, "use a ResourcePlacement")
	placements.only("ResourcePlacement").creating(`strategy: {applyStrategy: {serviceAccountName: "other:deployer"}}`, "should match")
})
