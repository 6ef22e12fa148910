package e2e

import (
	"encoding/json"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

// tenant is the admin of one hub namespace, which the members also have, and nothing else.
type tenant struct {
	client.Client
	namespace string
}

func newTenant() tenant {
	GinkgoHelper()
	name := newApp(0)
	for _, m := range members {
		apply(m, `{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, name)
	}
	apply(hub, `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant, namespace: %s},
		roleRef: {kind: ClusterRole, name: admin}, subjects: [{kind: User, name: tenant}]}`, name)
	config := rest.CopyConfig(hub.Admin)
	config.Impersonate.UserName = "tenant"
	t := tenant{hubClientFor(config), name}
	Eventually(func() error { return t.List(ctx, &placement.ResourcePlacementList{}, client.InNamespace(name)) }).Should(Succeed())
	return t
}

// write applies an object of the namespace, whose other fields are in YAML's flow style.
func (t tenant) write(apiVersion, kind, name, fields string) {
	GinkgoHelper()
	obj := &unstructured.Unstructured{}
	Expect(yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: %s}, %s}`, apiVersion, kind, name, t.namespace, fields), &obj.Object)).To(Succeed())
	Expect(t.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("tenant"), client.ForceOwnership)).To(Succeed())
	DeferCleanup(remove, hub, obj)
}

// place makes or edits the tenant's one placement.
func (t tenant) place(strategy string, kinds ...string) placement.Placement {
	GinkgoHelper()
	selectors := ""
	for _, kind := range kinds {
		group := map[string]string{"Deployment": "apps", "Role": rbacv1.GroupName, "RoleBinding": rbacv1.GroupName, "ResourceEnvelope": placement.GroupVersion.Group}[kind]
		selectors += fmt.Sprintf(`{group: %q, version: v1, kind: %s},`, group, kind)
	}
	t.write(tenantAPI, "ResourcePlacement", "app", `spec: {resourceSelectors: [`+selectors+`], strategy: {`+strategy+`}}`)
	return rp(t.namespace, "app")
}

// allow lets a ServiceAccount of the namespace use resources of the core group, as a cluster's admin would.
func (t tenant) allow(c *rig.Cluster, account, verbs, resources string) {
	GinkgoHelper()
	apply(c, `
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[2]s, namespace: %[1]s}, rules: [{apiGroups: [""], verbs: [%[3]s], resources: [%[4]s]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[2]s, namespace: %[1]s},
 roleRef: {kind: Role, name: %[2]s}, subjects: [{kind: ServiceAccount, name: %[2]s}]}`, t.namespace, account, verbs, resources)
}

// envelop has a fleet admin write the envelope, so that only the hub agent stands between it and the members.
func (t tenant) envelop(apiVersion, kind, namespace, fields string) {
	GinkgoHelper()
	apply(hub, `{apiVersion: %s, kind: ResourceEnvelope, metadata: {name: sealed, namespace: %s}, data: {a: {apiVersion: %s, kind: %s, metadata: {name: carried, namespace: %q}, %s}}}`,
		tenantAPI, t.namespace, apiVersion, kind, namespace, fields)
}

func (t tenant) statusText() string {
	GinkgoHelper()
	p := rp(t.namespace, "app")
	Expect(t.Get(ctx, client.ObjectKeyFromObject(p), p)).To(Succeed())
	return string(must(json.Marshal(p.GetStatus())))
}

const (
	tenantAPI    = "placement.kubernetes-fleet.io/v1"
	tenantRBAC   = "rbac.authorization.k8s.io/v1"
	placingVerbs = "get, list, create, patch, delete"
	tenantPace   = "rollingUpdate: {maxUnavailable: 100%}"
)

func awaitForbidden(p placement.Placement, words ...string) {
	GinkgoHelper()
	Eventually(conditionsOf(p)).Should(include("Scheduled", "False", "Forbidden", words...))
}

var _ = Describe("A tenant", func() {
	var t tenant
	BeforeEach(func() { t = newTenant() })

	It("places ordinary contents with no set-up, and a settled placement costs no review", func() {
		t.write("v1", "Secret", "password", `stringData: {password: swordfish}`)
		t.write(tenantRBAC, "Role", "reader", `rules: [{apiGroups: [""], resources: [configmaps, pods/log], verbs: [get]}]`)
		t.write(tenantRBAC, "RoleBinding", "reader", `roleRef: {kind: Role, name: reader}, subjects: [{kind: User, name: friend}]`)
		t.write(tenantAPI, "ResourceEnvelope", "sealed", `data: {a: {apiVersion: v1, kind: ConfigMap, metadata: {name: carried, namespace: `+t.namespace+`}}}`)
		p := awaitAvailable(t.place("", "Secret", "Deployment", "Role", "RoleBinding", "ResourceEnvelope"))
		for _, obj := range []client.Object{
			&corev1.Secret{ObjectMeta: named(t.namespace, "password")}, webDeployment(t.namespace), configMap(t.namespace, "carried"),
			&rbacv1.RoleBinding{ObjectMeta: named(t.namespace, "reader")}, &rbacv1.RoleBinding{ObjectMeta: named(t.namespace, "tenant")},
		} {
			Expect(holders(obj)()).To(Equal(allMembers))
		}

		mark := must(hub.Mark())
		patch(hub, p, `{"metadata":{"labels":{"another":"pass"}}}`)
		Consistently(func() (traffic.Requests, error) {
			requests, err := mark.RequestsBy(hub.AgentUser)
			return requests.Where(func(r traffic.Request) bool {
				return r.Resource == "subjectaccessreviews" || r.Resource == "clusterroles" && r.Verb == "get"
			}), err
		}).Should(BeEmpty())
	})

	It("is frozen by a denial, loses nothing, and goes on once the right is granted", func() {
		p := awaitAvailable(t.place(tenantPace, "ConfigMap", "ResourceQuota"))
		apply(hub, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: roomy, namespace: %s}}`, t.namespace)
		awaitForbidden(p, "may not create, patch, delete resourcequotas", "applyStrategy.serviceAccountName")
		remove(hub, configMap(t.namespace, "settings"))
		patch(hub, p, `{"spec":{"policy":{"affinity":{"clusterAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":
			{"clusterSelectorTerms":[{"labelSelector":{"matchLabels":{"env":"prod"}}}]}}}}}}`)
		awaitForbidden(p)
		Expect(picks(p)()).To(Equal(allMembers))
		Expect(resourceSnapshots(p)()).To(HaveLen(1))
		for _, m := range members {
			Expect(get(hub, binding(p, m.Name)).Generation).To(BeEquivalentTo(1), "a member got a new instruction")
		}

		t.allow(hub, "flotilla-default", placingVerbs, "resourcequotas")
		Eventually(holders(&corev1.ResourceQuota{ObjectMeta: named(t.namespace, "roomy")})).Should(ConsistOf("member-3"))
		Eventually(holders(configMap(t.namespace, "settings"))).Should(BeEmpty())
	})

	It("gains no other namespace, cluster-scoped kind or wider role by an envelope or an override", func() {
		const superuser = `roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: tenant}]`
		t.envelop(tenantRBAC, "ClusterRoleBinding", t.namespace, superuser)
		p := t.place(tenantPace, "ResourceEnvelope")
		awaitForbidden(p, "ClusterRoleBinding carried does not belong to namespace")
		t.envelop(tenantRBAC, "RoleBinding", t.namespace, superuser)
		awaitForbidden(p, `would grant "* *.*"`, "bind clusterroles.rbac.authorization.k8s.io cluster-admin")
		t.envelop("v1", "ConfigMap", "kube-system", "")
		Eventually(conditionsOf(p)).Should(include("WorkSynchronized", "False", "WorkNotSynchronizedYet", "the envelope's own"))
		for _, m := range members {
			Expect(get(hub, binding(p, m.Name)).Spec.Content).To(BeNil())
		}

		By("patching a harmless Role, for one cluster")
		t.envelop(tenantRBAC, "Role", t.namespace, `rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`)
		awaitAvailable(p)
		t.write(tenantAPI, "ResourceOverride", "widen", `spec: {placement: {name: app, scope: Namespaced},
			resourceSelectors: [{group: rbac.authorization.k8s.io, version: v1, kind: Role, name: carried}],
			policy: {overrideRules: [{clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {env: prod}}}]},
				jsonPatchOverrides: [{op: replace, path: /rules/0/resources, value: ["*"]}]}]}}`)
		awaitForbidden(p, `would grant "get *"`)
		Expect(get(members[2], &rbacv1.Role{ObjectMeta: named(t.namespace, "carried")}).Rules).To(ConsistOf(HaveField("Resources", ConsistOf("pods"))))
	})

	It("names an account, which bounds it on the hub and as which the members act", func() {
		const asDeployer = tenantPace + ", applyStrategy: {serviceAccountName: deployer}"
		t.write("v1", "Secret", "password", "")
		t.allow(hub, "deployer", placingVerbs, "configmaps")
		p := t.place(asDeployer, "ConfigMap", "Secret")
		awaitForbidden(p, "/deployer may not get, list secrets")
		Expect(t.statusText()).NotTo(ContainSubstring("password"))
		Expect(resourceSnapshots(p)()).To(BeEmpty())

		By("applying only where the member allows it")
		t.allow(members[0], "deployer", "get, create, patch", "configmaps")
		t.place(asDeployer, "ConfigMap")
		Eventually(statusOn(p, "member-2")).Should(haveCondition("Applied", "False", "NotAllWorkHaveBeenApplied", "system:serviceaccount:"+t.namespace+":deployer"))
		Eventually(holders(configMap(t.namespace, "settings"))).Should(ConsistOf("member-1"))

		By("deleting only once it allows that")
		remove(hub, p)
		Eventually(read(hub, binding(p, "member-1"))).Should(HaveField("Status.Message", ContainSubstring(`deployer" cannot delete`)))
		t.allow(members[0], "deployer", placingVerbs, "configmaps")
		Eventually(holders(configMap(t.namespace, "settings"))).Should(BeEmpty())
	})

	It("cannot release a stronger account's snapshot by an update run", func() {
		quota := &corev1.ResourceQuota{ObjectMeta: named(t.namespace, "roomy")}
		Expect(hub.Client.Create(ctx, quota)).To(Succeed())
		t.allow(hub, "quotas", placingVerbs, "resourcequotas")
		p := t.place("type: External, applyStrategy: {serviceAccountName: quotas}", "ResourceQuota")
		Eventually(picks(p)).Should(Equal(allMembers))
		t.write(tenantAPI, "StagedUpdateStrategy", "all", `spec: {stages: [{name: all, labelSelector: {}, maxConcurrency: 3}]}`)
		t.write(tenantAPI, "StagedUpdateRun", "planned", `spec: {placementName: app, stagedRolloutStrategyName: all}`)
		Eventually(resourceSnapshots(p)).Should(HaveLen(1))
		Eventually(read(hub, &placement.StagedUpdateRun{ObjectMeta: named(t.namespace, "planned")})).Should(HaveField("Status.ResourceSnapshotIndexUsed", "0"))
		remove(hub, &placement.StagedUpdateRun{ObjectMeta: named(t.namespace, "planned")})

		t.place("type: External", "ConfigMap")
		t.write(tenantAPI, "StagedUpdateRun", "back", `spec: {placementName: app, stagedRolloutStrategyName: all, resourceSnapshotIndex: "0", state: Run}`)
		awaitForbidden(p, "run back must wait", "resourcequotas")
		Expect(get(hub, binding(p, "member-1")).Spec.Content).To(BeNil())

		t.allow(hub, "flotilla-default", placingVerbs, "resourcequotas")
		Eventually(holders(quota)).Should(Equal(allMembers))
	})

	It("reads no value of a member's own object, a Secret or a Role in the status", func() {
		apply(members[0], `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: %s}, data: {greeting: confidential, other: confidential}}`, t.namespace)
		p := t.place("applyStrategy: {type: ReportDiff, comparisonOption: FullComparison}", "ConfigMap")
		Eventually(t.statusText).Should(ContainSubstring(`{"path":"/data/greeting"},{"path":"/data/other"}`))
		Expect(t.statusText()).NotTo(ContainSubstring("confidential"))

		t.write("v1", "Secret", "password", `stringData: {password: swordfish}`)
		t.write(tenantRBAC, "Role", "reader", `rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`)
		t.place(tenantPace+", applyStrategy: {whenToApply: IfNotDrifted}", "Secret", "Role")
		awaitAvailable(p)
		patch(members[0], &corev1.Secret{ObjectMeta: named(t.namespace, "password")}, `{"stringData":{"password":"confidential"}}`)
		patch(members[0], &rbacv1.Role{ObjectMeta: named(t.namespace, "reader")}, `{"rules":[{"apiGroups":[""],"resources":["confidential"],"verbs":["get"]}]}`)
		Eventually(t.statusText).Should(And(ContainSubstring("/data/password"), ContainSubstring("/rules/0/resources/0")))
		Expect(t.statusText()).NotTo(MatchRegexp("confidential|Y29uZmlkZW50aWFs|c3dvcmRmaXNo"))
	})
})
