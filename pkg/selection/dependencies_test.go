package selection

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
)

func TestReferences(t *testing.T) {
	const pod = `{containers: [{name: a, envFrom: [{configMapRef: {name: c}}]}]}`
	tests := map[string]struct {
		kind, body string
		want       []string // optional ones end in ?
	}{
		"a bare Pod":       {"Pod", "spec: " + pod, []string{"ConfigMap c"}},
		"a CronJob":        {"CronJob", "spec: {jobTemplate: {spec: {template: {spec: " + pod + "}}}}", []string{"ConfigMap c"}},
		"a custom kind":    {"Widget", "spec: {pools: [{pod: {spec: " + pod + "}}]}", []string{"ConfigMap c"}},
		"other containers": {"Widget", "spec: {containers: [blobs], serviceAccountName: a}", nil},
		"a placeholder":    {"Widget", `spec: {containers: [{name: a}], serviceAccountName: "$(params.account)"}`, nil},
		"each way to refer": {"Deployment", `spec: {template: {spec: {serviceAccount: account, imagePullSecrets: [{name: pull}],
			initContainers: [{envFrom: [{secretRef: {name: init}}]}],
			containers: [{env: [{valueFrom: {configMapKeyRef: {name: key, optional: true}}}, {valueFrom: {secretKeyRef: {name: key}}}, {value: plain}]}],
			volumes: [{configMap: {name: volume}}, {secret: {secretName: volume, optional: true}}, {persistentVolumeClaim: {claimName: data}},
				{projected: {sources: [{configMap: {name: projected}}, {secret: {name: projected}}]}}, {csi: {nodePublishSecretRef: {name: csi}}}]}}}`,
			[]string{"ConfigMap key?", "ConfigMap projected", "ConfigMap volume", "PersistentVolumeClaim data", "Secret csi", "Secret init",
				"Secret key", "Secret projected", "Secret pull", "Secret volume?", "ServiceAccount account"}},
		"needed once is needed": {"Pod", `spec: {containers: [{envFrom: [{configMapRef: {name: c}}]}], volumes: [{configMap: {name: c, optional: true}}]}`, []string{"ConfigMap c"}},
		"a volume that a claim template replaces": {"StatefulSet", `spec: {volumeClaimTemplates: [{metadata: {name: own}}], template: {spec: {containers: [{}],
			volumes: [{name: own, persistentVolumeClaim: {claimName: unused}}, {name: other, persistentVolumeClaim: {claimName: used}}]}}}`, []string{"PersistentVolumeClaim used"}},
		"an envelope, in its own namespace and less what it carries": {placement.EnvelopeKind, `data: {
			a: {apiVersion: v1, kind: Pod, metadata: {name: a, namespace: elsewhere}, spec: {containers: [{envFrom: [{configMapRef: {name: c}}, {secretRef: {name: c}}]}]}},
			b: {apiVersion: v1, kind: Secret, metadata: {name: c, namespace: home}}}`, []string{"ConfigMap c"}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			obj := &unstructured.Unstructured{}
			text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {namespace: home, name: w}, %s}", placement.GroupVersion, tc.kind, strings.ReplaceAll(tc.body, "\t", " "))
			if err := yaml.Unmarshal([]byte(text), obj); err != nil {
				t.Fatal(err)
			}
			m, _ := manifest.New(obj)
			refs, err := referencesOf([]manifest.Manifest{m})
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for id, by := range refs {
				got = append(got, strings.Replace(id.String(), "home/", "", 1)+map[bool]string{true: "?"}[by != m.ID])
			}
			slices.Sort(got)
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("referencesOf() (-want +got):\n%s", diff)
			}
		})
	}
}

var _ = Describe("Dependencies", func() {
	BeforeEach(freshNamespace)
	using := func(pod string) string {
		return strings.Replace(deployment("web"), "containers: [", pod+", containers: [", 1)
	}
	mounting := func(names ...string) string {
		var volumes []string
		for i, name := range names {
			volumes = append(volumes, fmt.Sprintf(`{"name": "v%d", "configMap": {"name": %q}}`, i, name))
		}
		return `"volumes": [` + strings.Join(volumes, ",") + "]"
	}
	bringing := func(h *Hub, selectors ...placement.ResourceSelector) *follower {
		f := follow(h, ns, append(selectors, of("apps/v1", "Deployment", ""))...)
		f.brings = true
		return f
	}

	It("follow the references and their objects, and say what is missing", func() {
		web, a := create(using(mounting("a", "late", "kube-root-ca.crt")+", serviceAccountName: default")), create(configMap("a"))
		create(configMap("b"))
		f := bringing(shared)
		Eventually(f.names).Should(HaveExactElements("ConfigMap a", "Deployment web"))
		Expect(f.last.Set.Manifests).To(HaveExactElements(HaveField("Dependency", true), HaveField("Dependency", false)))
		Expect(f.last.Unmatched).To(HaveExactElements(`ConfigMap named "late", which Deployment ` + ns + "/web needs"))
		Expect(preview(server.Agent).Select(ctx, ns, f.spec())).To(Equal(f.last))
		Expect(preview(server.Agent, configMap("late")).Touches(ctx, ns, f.spec())).To(BeTrue())
		Expect(preview(server.Agent, configMap("b")).Touches(ctx, ns, f.spec())).To(BeFalse())

		create(configMap("late"))
		Eventually(f.names).Should(HaveExactElements("ConfigMap a", "ConfigMap late", "Deployment web"))
		Expect(f.last.Unmatched).To(BeEmpty())
		patch(a, `{"data":{"k":"edited"}}`)
		Eventually(f.text).Should(ContainSubstring("edited"))

		many := strings.Fields("b c d e f g h i j k")
		patch(web, `{"spec":{"template":{"spec":{`+mounting(many...)+`}}}}`)
		Eventually(f.names).Should(HaveExactElements("ConfigMap b", "Deployment web"))
		Expect(f.last.Unmatched).To(HaveLen(len(many) - 1))
		f.brings = false
		Expect(f.names()).To(HaveExactElements("Deployment web"))
	})

	It("leave out what a selector would, and add nothing to what one takes", func() {
		web := create(using(mounting("named", "made") + ", imagePullSecrets: [{name: s}]"))
		create(configMap("named"))
		create(controlledBy(web, configMap("made")))
		create(secret("s"))
		f := bringing(startHub(server.Agent, Options{SkippedAPIs: "v1/Secret"}), of("v1", "ConfigMap", "named"))
		Expect(f.live()).To(HaveExactElements("ConfigMap named", "Deployment web"))
		Expect(f.last.Unmatched).To(BeEmpty())
		with := f.last.Set.Sum
		f.brings = false
		Expect(f.live()).To(HaveLen(2))
		Expect(f.last.Set.Sum).To(Equal(with))
	})

	DescribeTable("stay while a kind cannot be read", func(path string) {
		create(using(mounting("a")))
		create(configMap("a"))
		before, w := bringing(shared), &wire{}
		Expect(before.live()).To(HaveLen(2))
		w.inject(refuse(path, http.StatusInternalServerError))
		f := bringing(startHub(w.config(), Options{}, impatient))
		f.released = before.released
		Expect(f.names()).To(HaveExactElements("ConfigMap a", "Deployment web"))
		Expect(f.last).To(And(HaveField("Set.Sum", before.released.Sum), HaveField("Unreadable", Not(BeEmpty())), HaveField("Unmatched", BeEmpty())))
	}, Entry("their own", "/configmaps"), Entry("their workload's", "/deployments"))
})
