package propagator_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
)

const (
	container = "spec/template/spec/containers/0/"
	recreate  = `annotations: {flotilla.dev/recreate: "true"}`
)

var web = deployment("replicas: 0", "image: a")

var _ = Describe("A manifest that trips server-side apply", func() {
	DescribeTable("applies twice, and shows no drift", func(doc string, memberFills ...string) {
		b := place("p", strategy{Type: placement.ServerSideApply, WhenToApply: placement.ApplyIfNotDrifted}, doc).reaches(delivery.Available)
		was := uid(doc)
		for _, change := range memberFills {
			patch("controller", doc, change)
		}
		changed := withMeta(doc, "labels: {round: two}")
		b.update(changed).reaches(delivery.Available).rests()
		Expect(fetch(doc).GetLabels()).To(HaveKey("round"))
		Expect(b.use(reportDiff).reaches(delivery.DiffReported).diffs()).To(BeEmpty())
		intact(doc, was)
	},
		Entry("a Job with an emptied selector", job("selector: {}")),
		Entry("a Job with emptied matchLabels", job("selector: {matchLabels: {}}")),
		Entry("nulls and empty maps", strings.Replace(deployment("replicas: 0, strategy: {}", "image: a, resources: {}, env: null"),
			"template: {metadata: {", "template: {metadata: {creationTimestamp: null, annotations: {}, ", 1)),
		Entry("quantities that are not canonical", deployment("replicas: 0", "image: a, resources: {limits: {cpu: 1000m, memory: 1024Mi}, requests: {cpu: 0.5}}")),
		Entry("zero values", deployment("replicas: 0, paused: false", `image: a, args: [], env: [{name: A, value: ""}]`)),
		Entry("a port on TCP and UDP", object("v1", "Service", "dns", "spec: {ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]}")),
		Entry("a Service with empty allocations", object("v1", "Service", "web", `spec: {type: NodePort, clusterIP: "", ports: [{port: 80, nodePort: 0}]}`)),
		Entry("a headless Service", object("v1", "Service", "web", "spec: {clusterIP: None}")),
		Entry("a claim with an empty volumeName", strings.Replace(claim("1Gi"), "spec: {", `spec: {volumeName: "", `, 1), "{spec: {volumeName: pv-1}}"),
		Entry("an aggregated ClusterRole", global("rbac.authorization.k8s.io/v1", "ClusterRole", "$NS", "rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}"),
			`{rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`),
		Entry("a name with colons", object("rbac.authorization.k8s.io/v1", "Role", `"system:app"`, "rules: null")),
		Entry("annotations too large for a copy", withMeta(one, "annotations: {big: "+strings.Repeat("x", 200<<10)+"}")),
		Entry("text that YAML would read otherwise", configMap("c", `a: "yes", b: "1e3", c: "a\tb\r\n<&>", d: "\U0001F600"`)),
	)

	It("applies a StatefulSet's claim templates twice", func() {
		db := func(image string) string {
			return object("apps/v1", "StatefulSet", "db", `spec: {replicas: 0, selector: {matchLabels: {a: b}},
				template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: `+image+`}]}},
				volumeClaimTemplates: [{metadata: {name: data, creationTimestamp: null}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}`)
		}
		b := place("p", serverSide, db("a")).update(db("b")).reaches(delivery.Applied)
		Expect(b.use(reportDiff).reaches(delivery.DiffReported).diffs()).To(BeEmpty())
		b.use(serverSide).update(strings.Replace(db("b"), "1Gi", "2Gi", 1)).fails("ManifestApplyFailed", "cannot be changed")
	})

	It("keeps the token that the member puts into a Secret", func() {
		account := object("v1", "ServiceAccount", "app", "")
		token := withMeta(object("v1", "Secret", "token", "type: kubernetes.io/service-account-token"), "annotations: {kubernetes.io/service-account.name: app}")
		b := place("p", ifNotDrifted, account, token)
		Eventually(field(token, "data/token")).ShouldNot(BeNil())
		was, issued := uid(token), value(token, "data/token")
		b.update(account, withMeta(token, "labels: {a: b}")).reaches(delivery.Available).rests()
		intact(token, was)
		Expect(value(token, "data/token")).To(Equal(issued))
	})

	It("has stringData tracked like data", func() {
		secret := func(data string) string { return object("v1", "Secret", "s", "stringData: {"+data+"}") }
		place("p", strategy{}, secret("a: one, b: one")).update(secret("a: one")).reaches(delivery.Available)
		patch("someone", secret(""), "{data: {a: dHdv}}")
		Eventually(field(secret(""), "data")).Should(Equal(map[string]any{"a": "b25l"}))
	})

	DescribeTable("with a repeated list key is placed under ClientSideApply only", func(list, path string) {
		repeated := func(spec string) string { return deployment("replicas: 0, "+spec, "image: a, "+list) }
		b := place("p", serverSide, repeated("")).fails("ManifestApplyFailed", "repeated key")
		Expect(b.pass().RetryAfter.Seconds()).To(BeNumerically(">", 5))
		b.use(strategy{}).update(repeated("minReadySeconds: 3")).reaches(delivery.Available)
		Expect(value(web, container+path)).To(HaveLen(2))
		was := uid(web)

		b.update(repeated("")).reaches(delivery.Available).rests()
		Expect(value(web, "spec/minReadySeconds")).To(BeNil())
		patch("someone", web, `[{op: remove, path: /`+container+path+`/1}]`)
		Eventually(field(web, container+path)).Should(HaveLen(2))
		Expect(b.use(reportDiff).reaches(delivery.DiffReported).diffs()).To(BeEmpty())
		b.update(web).use(serverSide).reaches(delivery.Available)
		Expect(value(web, container+path)).To(BeNil())
		intact(web, was)
	},
		Entry("an env name", "env: [{name: A, value: first}, {name: A, value: second}]", "env"),
		Entry("a port", "ports: [{name: a, containerPort: 80}, {name: b, containerPort: 80}]", "ports"),
	)

	It("clears a default that rules out a declared field", func() {
		b := place("p", serverSide, web).reaches(delivery.Available)
		was := uid(web)
		b.update(deployment("replicas: 0, strategy: {type: Recreate}", "image: b")).reaches(delivery.Available).rests()
		Expect(value(web, "spec/strategy")).To(Equal(map[string]any{"type": "Recreate"}))
		Expect(value(web, container+"image")).To(Equal("b"))
		b.update(web).reaches(delivery.Available)
		Expect(value(web, "spec/strategy/type")).To(Equal("RollingUpdate"))
		intact(web, was)
	})

	It("clears a predecessor's alternative to a declared field", func() {
		create("helm", deployment("replicas: 0", "image: a, env: [{name: A, value: a}], livenessProbe: {tcpSocket: {port: 80}}"))
		place("p", strategy{}, deployment("replicas: 0", "image: a, env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], livenessProbe: {httpGet: {port: 80}}")).
			reaches(delivery.Available).rests()
		Expect(value(web, container+"livenessProbe")).NotTo(HaveKey("tcpSocket"))
	})

	It("clears a predecessor's port that has the name of a declared one", func() {
		service := func(port string) string {
			return object("v1", "Service", "web", "spec: {ports: [{name: http, port: "+port+"}]}")
		}
		create("helm", service("80"))
		place("p", serverSide, service("8080")).reaches(delivery.Available).rests()
		Expect(value(service("80"), "spec/ports")).To(ConsistOf(HaveKeyWithValue("port", int64(8080))))
	})

	It("clears nothing for a manifest that is simply invalid", func() {
		b := place("p", strategy{}, web).reaches(delivery.Available)
		generation := fetch(web).GetGeneration()
		b.update(deployment("replicas: 0", "image: a, imagePullPolicy: Sometimes")).fails("ManifestApplyFailed", "Sometimes")
		Expect(b.report().FailedPlacements[0].Condition.ObservedGeneration).To(Equal(generation))
		Expect(fetch(web).GetGeneration()).To(Equal(generation))
	})

	It("applies no part of a manifest whose blocks are valid only one by one", func() {
		exposed := func(pod, hostPort string) string {
			return strings.Replace(deployment("replicas: 0", "image: a, ports: [{containerPort: 80, hostPort: "+hostPort+"}]"), "containers:", pod+"containers:", 1)
		}
		place("p", strategy{}, exposed("", "80")).update(exposed("hostNetwork: true, ", "81")).fails("ManifestApplyFailed", "hostNetwork")
		Expect(value(web, container+"ports/0/hostPort")).To(BeEquivalentTo(80))
	})

	It("carries on after the version that it was applied at is gone", func() {
		old := strings.Replace(widget("w", "a: 1, b: 1"), "/v1", "/v1alpha1", 1)
		create("admin", definition(version("v1alpha1", false, anySchema), version("v1", true, anySchema)))
		b := place("p", strategy{}, old).reaches(delivery.Available)
		patch("someone", old, "{spec: {theirs: 1}}")
		was := uid(old)
		patch("admin", definition(), "[{op: remove, path: /spec/versions/0}]")
		Eventually(func() error {
			return member.Client.Get(ctx, client.ObjectKey{Namespace: ns, Name: "w"}, decode(old))
		}).ShouldNot(Succeed())
		b.update(widget("w", "a: 2")).reaches(delivery.Available)
		Expect(value(widget("w", ""), "spec")).To(Equal(map[string]any{"a": int64(2), "theirs": int64(1)}))
		intact(widget("w", ""), was)
	})

	It("waits for its CRD and namespace, and for a new schema field", func() {
		schema := func(fields string) string {
			return definition(version("v1", true, "{type: object, properties: {spec: {type: object, properties: {"+fields+"}}}}"))
		}
		w := in("$NS-shop", widget("w", "a: 1"))
		b := place("p", strategy{}, w, schema("a: {type: integer}"), shop)
		Expect(b.report().State).NotTo(Equal(delivery.Failed))
		b.reaches(delivery.Available).update(in("$NS-shop", widget("w", "a: 1, b: 2")), schema("a: {type: integer}, b: {type: integer}"), shop)
		Expect(b.report().State).NotTo(Equal(delivery.Failed))
		b.reaches(delivery.Available)
		Expect(value(w, "spec/b")).To(BeEquivalentTo(2))
	})

	It("does not drift under a stable mutation, and still loses a dropped field", func() {
		startWebhook("daemonsets", "CREATE, UPDATE", func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
			return admissionv1.AdmissionResponse{
				Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
				Patch: []byte(`[{"op": "replace", "path": "/` + container + `image", "value": "mirror/a"}]`),
			}
		})
		daemon := func(fields string) string {
			return strings.Replace(deployment("", "image: a, "+fields), "Deployment", "DaemonSet", 1)
		}
		b := place("p", ifNotDrifted, daemon("workingDir: /srv")).reaches(delivery.Applied).rests()
		Expect(value(daemon(""), container+"image")).To(Equal("mirror/a"))
		Expect(b.use(reportDiff).reaches(delivery.DiffReported).diffs()).To(BeEmpty())
		b.use(ifNotDrifted).update(daemon("")).reaches(delivery.Applied).rests()
		Expect(value(daemon(""), container+"workingDir")).To(BeNil())
	})
})

var _ = Describe("A change that the server refuses", func() {
	reselected := strings.ReplaceAll(web, "app: web", "app: new")

	DescribeTable("leaves the object alone, and backs off", func(before, after string, words ...string) {
		b := place("p", strategy{}, before).reaches(delivery.Available)
		was := uid(before)
		b.update(after).fails("ManifestApplyFailed", words...)
		Expect(b.pass().RetryAfter.Seconds()).To(BeNumerically(">", 5))
		intact(before, was)
	},
		Entry("a new selector", web, reselected, "spec.selector cannot be changed", "flotilla.dev/recreate"),
		Entry("no ports", object("v1", "Service", "s", "spec: {ports: [{port: 80}]}"), withMeta(object("v1", "Service", "s", "spec: {ports: []}"), recreate), "spec.ports"),
		Entry("a smaller claim", claim("2Gi"), claim("1Gi"), "spec"),
		Entry("an invalid replacement", web, withMeta(strings.Replace(reselected, "image: a", "image: a, imagePullPolicy: Sometimes", 1), recreate), "not replaced"),
	)

	DescribeTable("replaces the object if its manifest allows that", func(before, after string) {
		b := place("p", strategy{}, before).reaches(delivery.Available)
		was := uid(before)
		b.update(withMeta(after, recreate)).reaches(delivery.Available).rests()
		Expect(uid(after)).NotTo(Or(BeNil(), Equal(was)))
	},
		Entry("a Deployment's selector", web, reselected),
		Entry("a Job's template", job(""), strings.Replace(job(""), "image: c", "image: d", 1)),
		Entry("an immutable ConfigMap", object("v1", "ConfigMap", "c", "immutable: true, data: {a: one}"), object("v1", "ConfigMap", "c", "immutable: true, data: {a: two}")),
		Entry("a binding's role", object("rbac.authorization.k8s.io/v1", "RoleBinding", "b", "roleRef: {kind: Role, name: a}"), object("rbac.authorization.k8s.io/v1", "RoleBinding", "b", "roleRef: {kind: Role, name: b}")),
		Entry("a Service's cluster IP", object("v1", "Service", "s", "spec: {ports: [{port: 80}]}"), object("v1", "Service", "s", "spec: {clusterIP: None, ports: [{port: 80}]}")),
	)

	It("never replaces a claim that was there before", func() {
		create("someone", claim("1Gi"))
		was := uid(claim("1Gi"))
		place("p", strategy{}, claim("1Gi")).update(withMeta(claim("2Gi"), recreate)).fails("ManifestApplyFailed", "lose data")
		intact(claim("1Gi"), was)
	})
})

var _ = Describe("A Secret's data", func() {
	const marker = "s3cr3t-marker"
	encoded := base64.StdEncoding.EncodeToString([]byte(marker))
	secret := func(body string) string { return object("v1", "Secret", "s", body) }

	It("is in no report, inventory or log", func() {
		var said []string
		note := func(b *binding) *binding {
			report, err := json.Marshal(b.report())
			Expect(err).NotTo(HaveOccurred())
			said = append(said, string(report))
			return b
		}
		create("kubectl-client-side-apply", withMeta(secret("data: {a: "+encoded+"}"),
			fmt.Sprintf("annotations: {kubectl.kubernetes.io/last-applied-configuration: %s, example.com/copy: %[1]s}", marker)))
		b := note(place("p", strategy{Type: placement.ReportDiff, ComparisonOption: placement.FullComparison}, secret("stringData: {b: "+marker+"}")))
		Expect(b.diffs()).To(ContainElement(differs("/data/a", "", "(redacted for security reasons)")))
		b.use(ifNotDrifted).reaches(delivery.Available)
		patch("someone", secret(""), "{data: {b: eA==}}")
		note(b.fails("FoundDrifts"))
		note(b.update(secret("data: {a: [" + marker + "]}")).fails("ManifestApplyFailed"))
		note(b.update(secret("data: " + marker)).fails("ManifestApplyFailed"))
		note(b.update(secret("stringData: {a: ["+marker+"]}")).fails("DecodingErred", "stringData.a"))
		startWebhook("secrets", "UPDATE", func(req *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
			return admissionv1.AdmissionResponse{Result: &metav1.Status{Message: string(req.Object.Raw)}, Warnings: []string{marker}}
		})
		note(b.update(secret("data: {c: "+encoded+"}")).fails("ManifestApplyFailed", "hook.example.com"))
		said = append(said, agent.logged(), string(inventories()[0].Data["inventory.json"]))
		Expect(said).NotTo(ContainElement(Or(ContainSubstring(marker), ContainSubstring(encoded))))
	})
})
