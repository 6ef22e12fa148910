package api_test

import (
	"encoding/json"
	"errors"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/selection"
	"flotilla.dev/flotilla/pkg/tenancy"
	_ "flotilla.dev/flotilla/test/seeded"
)

var _ = Describe("The hub agent's review of an account", Ordered, ContinueOnFailure, func() {
	const shop, clerk = "shop", "system:serviceaccount:shop:clerk"
	var newAuthority func() *tenancy.Authority
	object := func(apiVersion, kind, fields string) *unstructured.Unstructured {
		return objectOf(`apiVersion: %s, kind: %s, metadata: {name: a, namespace: %s}, %s`, apiVersion, kind, shop, fields)
	}
	binding := func(kind, name string) *unstructured.Unstructured {
		return object(rbacVersion, "RoleBinding", fmt.Sprintf(`roleRef: {kind: %s, name: %q}`, kind, name))
	}
	role := func(rule string) *unstructured.Unstructured { return object(rbacVersion, "Role", "rules: ["+rule+"]") }
	// Each object is a set of its own, as under overrides.
	review := func(authority *tenancy.Authority, account string, objects ...*unstructured.Unstructured) error {
		var sets []*manifest.Set
		for _, o := range objects {
			m, err := manifest.New(o)
			Expect(err).NotTo(HaveOccurred())
			sets = append(sets, manifest.NewSet([]manifest.Manifest{m}))
		}
		return authority.Review(shop, account).Objects(ctx, sets)
	}
	denied := func(err error) bool { return errors.As(err, new(tenancy.DeniedError)) }

	BeforeAll(func() {
		agent, err := client.New(hub.Agent, client.Options{Scheme: hub.Client.Scheme(), Mapper: hub.Client.RESTMapper()})
		Expect(err).NotTo(HaveOccurred())
		served, err := selection.NewHub(ctx, hub.Agent, selection.Rules{})
		Expect(err).NotTo(HaveOccurred())
		newAuthority = func() *tenancy.Authority { return tenancy.NewAuthority(agent, agent, served, "admin") }

		create(objectOf(`apiVersion: v1, kind: Namespace, metadata: {name: %s}`, shop))
		create(objectOf(`apiVersion: %s, kind: Role, metadata: {name: owner, namespace: %s}, rules: [%s]`, rbacVersion, shop, everything))
		bind("shopkeeper", shop, "admin")
		grant(clerk, shop,
			`{apiGroups: [rbac.authorization.k8s.io, example.com], resources: [roles, rolebindings, gateways], verbs: [get, create, patch, delete]}`,
			`{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [on-members], verbs: [bind]}`,
			`{apiGroups: [""], resources: [pods, pods/log], verbs: ["*"]}`,
			`{apiGroups: ["*"], resources: ["*/scale", configmaps], verbs: [get]}`,
			`{apiGroups: [""], resources: [secrets], resourceNames: [a], verbs: [get, patch]}`)
		grant("system:serviceaccount:shop:escalator", shop, `{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: ["*"]}`)
		awaitRight("shopkeeper", `namespace: shop, verb: list, resource: secrets`)
		awaitRight("shopkeeper", `namespace: shop, verb: get, resource: configmaps`)
	})

	It("allows what the account could write, and else names the cause", func() {
		elsewhere := object("v1", "ConfigMap", "")
		elsewhere.SetNamespace("kube-system")
		type objects = []*unstructured.Unstructured
		for name, c := range map[string]struct {
			account string
			objects objects
			want    string
		}{
			"a Secret, by default":                   {"", objects{object("v1", "Secret", "")}, accepted},
			"a Secret, by the default's name":        {tenancy.DefaultAccount, objects{object("v1", "Secret", "")}, "may not get, create, patch, delete secrets"},
			"a right on one object only":             {"clerk", objects{object("v1", "Secret", "")}, "may not get, create, patch, delete secrets"},
			"a kind that may only be read":           {"clerk", objects{object("v1", "ConfigMap", "")}, "may not create, patch, delete configmaps"},
			"another namespace":                      {"", objects{elsewhere}, "does not belong to namespace shop"},
			"a cluster-scoped kind":                  {"", objects{object("v1", "Namespace", "")}, "does not belong to namespace shop"},
			"a kind that only members serve":         {"clerk", objects{object("example.com/v1", "Gateway", "")}, accepted},
			"such a kind, without the right":         {"", objects{object("example.com/v1", "Gateway", "")}, "gateways.example.com"},
			"a binding to admin":                     {"", objects{binding("ClusterRole", "admin")}, accepted},
			"a binding to cluster-admin":             {"", objects{binding("ClusterRole", "cluster-admin")}, "would grant"},
			"one in a version that has gone":         {"", objects{object(rbacVersion+"beta1", "RoleBinding", `roleRef: {kind: ClusterRole, name: cluster-admin}`)}, "would grant"},
			"a binding to a wide Role":               {"", objects{binding("Role", "owner")}, "would grant"},
			"a binding to a Role that it comes with": {"", objects{binding("Role", "a"), role(`{apiGroups: [""], resources: [pods], verbs: [get]}`)}, accepted},
			"a binding to an unknown role":           {"", objects{binding("ClusterRole", "on-members")}, "the hub does not have"},
			"the same, with the right to bind":       {"clerk", objects{binding("ClusterRole", "on-members")}, accepted},
			"a role's name that is a path":           {"", objects{binding("ClusterRole", "x/../view")}, "not a valid Role or RoleBinding"},
			"a decoy in another case":                {"", objects{object(rbacVersion, "Role", `rules: [`+everything+`], ruleſ: []`)}, "would grant"},
			"rules that cannot be read":              {"", objects{object(rbacVersion, "Role", `rules: all`)}, "not a valid Role or RoleBinding"},
			"any Role, with the right to escalate":   {"escalator", objects{role(everything)}, accepted},
			"rules that multiply out too far":        {"", objects{role(`{apiGroups: [""], resources: [` + repeat(100, "pods") + `], verbs: [get], resourceNames: [` + repeat(100, "n#") + `]}`)}, "Split the role"},
		} {
			By(name)
			if err := review(newAuthority(), c.account, c.objects...); c.want == accepted {
				Expect(err).NotTo(HaveOccurred())
			} else {
				Expect(err).To(And(MatchError(denied, "denied"), MatchError(ContainSubstring(c.want))))
			}
		}
	})

	It("asks once for each right, however many objects need it", func() {
		reviews := func() int {
			counts, err := hub.Requests(ctx)
			Expect(err).NotTo(HaveOccurred())
			return counts.Where(func(k traffic.Kind) bool { return k.Resource == "subjectaccessreviews" }).Total()
		}
		before, gateway := reviews(), object("example.com/v1", "Gateway", "")
		Expect(review(newAuthority(), "clerk", gateway, gateway, gateway)).To(Succeed())
		Eventually(reviews).Should(Equal(before + 4))
	})

	It("judges any Role as the API server does", func() {
		some := func(values ...string) *rapid.Generator[[]string] {
			return rapid.SliceOfN(rapid.SampledFrom(values), 1, 2)
		}
		rules := rapid.Custom(func(t *rapid.T) rbacv1.PolicyRule {
			return rbacv1.PolicyRule{
				Verbs:         some("get", "get", "patch", "*").Draw(t, "verbs"),
				APIGroups:     some("", "", "", "apps", "*").Draw(t, "groups"),
				Resources:     some("pods", "pods/log", "pods/exec", "deployments/scale", "*/scale", "configmaps", "secrets", "*").Draw(t, "resources"),
				ResourceNames: rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 0, 1).Draw(t, "names"),
			}
		})
		authority, verdicts := newAuthority(), map[bool]int{}
		for account, itself := range map[string]client.Client{"clerk": as(clerk), "": as("shopkeeper")} {
			for seed := range 100 {
				rule, err := json.Marshal(rules.Example(seed))
				Expect(err).NotTo(HaveOccurred())
				refusal, denial := itself.Create(ctx, role(string(rule)), client.DryRunAll), review(authority, account, role(string(rule)))
				Expect([]bool{denial == nil, denied(denial)}).To(Equal([]bool{refusal == nil, apierrors.IsForbidden(refusal)}), "%q: %s", account, rule)
				verdicts[denial == nil]++
			}
		}
		Expect(verdicts).To(HaveEach(BeNumerically(">", 20)), "the examples must be of both sorts")
	})
})
