package selection

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"flotilla.dev/flotilla/apis/placement"
)

func preview(config *rest.Config, unsaved ...string) *Preview {
	GinkgoHelper()
	var objects []*unstructured.Unstructured
	for _, text := range unsaved {
		objects = append(objects, parse(text))
	}
	p, err := NewPreview(config, Rules{}, objects)
	Expect(err).NotTo(HaveOccurred())
	return p
}

func selectors(s ...placement.ResourceSelector) *placement.PlacementSpec {
	return &placement.PlacementSpec{ResourceSelectors: s}
}

func tagged(text, tag string) string {
	return strings.Replace(text, "metadata: {", "metadata: {labels: {tag: "+tag+"}, ", 1)
}

var _ = Describe("A preview", func() {
	BeforeEach(freshNamespace)

	It("foretells what the watched selection takes once the objects are saved", func() {
		stored := create(tagged(configMap("leaves"), "in"))
		create(tagged(configMap("stays"), "in"))
		picked := selectors(labelled(of("v1", "ConfigMap", ""), "tag", "in"))
		foretold, err := preview(server.Agent, tagged(configMap("leaves"), "out"), tagged(configMap("enters"), "in")).Select(ctx, ns, picked)
		Expect(err).NotTo(HaveOccurred())
		Expect(names(foretold)).To(HaveExactElements("ConfigMap enters", "ConfigMap stays"))

		patch(stored, `{"metadata":{"labels":{"tag":"out"}}}`)
		create(tagged(configMap("enters"), "in"))
		Expect(follow(shared, ns, picked.ResourceSelectors...).SelectLive(ctx, picked, &follower{})).To(Equal(foretold))
	})

	It("knows kinds and namespaces that are unsaved", func() {
		ns += "-new"
		p := preview(server.Agent, `{apiVersion: v1, kind: Namespace, metadata: {name: NS}}`, widgetDefinition(),
			object("NS.example/v1", "Widget", "w", ""), object("v1", "Service", "s", "spec: {type: NodePort, ports: [{port: 80, nodePort: 30002}]}"))
		Expect(p.Select(ctx, "", selectors(namespace(ns, "")))).To(And(
			WithTransform(names, HaveExactElements("Namespace NS", "Service s", "Widget w")), WithTransform(textOf, ContainSubstring("30002")), HaveField("Unreadable", BeEmpty())))
		Expect(p.Select(ctx, ns, selectors(of("NS.example/v1beta1", "Widget", "w")))).To(WithTransform(names, HaveExactElements("Widget w")))
	})

	It("works with rights in one namespace, and says what it may not read", func() {
		create(configMap("c"))
		create(object("rbac.authorization.k8s.io/v1", "Role", "r", `rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list]}]`))
		create(object("rbac.authorization.k8s.io/v1", "RoleBinding", "r", `roleRef: {kind: Role, name: r}, subjects: [{kind: User, name: tenant}]`))
		tenant := rest.CopyConfig(server.Admin)
		tenant.Impersonate.UserName = "tenant"
		Eventually(func() (Result, error) {
			return preview(tenant).Select(ctx, ns, selectors(of("v1", "ConfigMap", ""), of("v1", "Secret", "")))
		}).Should(And(WithTransform(names, HaveExactElements("ConfigMap c")), HaveField("Unreadable", HaveExactElements(HavePrefix("Secret: "))), HaveField("Incomplete", true)))
	})

	It("lists each kind once, however many ask at a time", func() {
		w := &wire{}
		p := preview(w.config())
		var group errgroup.Group
		for range 10 {
			group.Go(func() error { _, err := p.Select(ctx, "", selectors(namespace(ns, ""))); return err })
		}
		Expect(group.Wait()).To(Succeed())
		Expect(w.take("/secrets")).To(HaveExactElements(ContainSubstring(ns)))
	})

	It("tells cheaply which selections the unsaved objects touch", func() {
		create(tagged(configMap("c"), "old"))
		w := &wire{}
		p := preview(w.config(), tagged(configMap("c"), "new"), widgetDefinition(), `{apiVersion: v1, kind: Namespace, metadata: {name: NS-new}}`)
		configMaps := of("v1", "ConfigMap", "")
		for name, tc := range map[string]struct {
			home     string
			selector placement.ResourceSelector
			want     bool
		}{
			"by name":                     {ns, of("v1", "ConfigMap", "c"), true},
			"another name":                {ns, of("v1", "ConfigMap", "d"), false},
			"another kind":                {ns, of("v1", "Secret", "c"), false},
			"another namespace":           {"default", configMaps, false},
			"it enters":                   {ns, labelled(configMaps, "tag", "new"), true},
			"it leaves":                   {ns, labelled(configMaps, "tag", "old"), true},
			"other labels":                {ns, labelled(configMaps, "tag", "other"), false},
			"its namespace":               {"", namespace(ns, ""), true},
			"its namespace by label":      {"", labelled(namespace("", ""), "spec", ns), true},
			"other namespaces":            {"", labelled(namespace("", ""), "spec", "other"), false},
			"its namespace alone":         {"", namespace(ns, placement.NamespaceOnly), false},
			"a kind that is to come":      {"default", of("NS.example/v1", "Widget", ""), true},
			"a namespace that is to come": {ns + "-new", configMaps, true},
		} {
			Expect(p.Touches(ctx, tc.home, selectors(tc.selector))).To(Equal(tc.want), name)
		}
		w.take("")
		for i := range 1000 {
			Expect(p.Touches(ctx, ns, selectors(labelled(configMaps, "tag", fmt.Sprint(i))))).To(BeFalse())
		}
		Expect(w.take("")).To(BeEmpty())
	})
})
