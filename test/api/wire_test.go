package api_test

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/test/rig"
)

// conditions is a status in which these conditions are True for generation 1.
func conditions(types ...string) string {
	var items []string
	for _, t := range types {
		items = append(items, `{type: `+t+`, status: "True", reason: Because, message: "", observedGeneration: 1, lastTransitionTime: "2026-01-01T00:00:00Z"}`)
	}
	return "status: {conditions: [" + strings.Join(items, ", ") + "]}"
}

var _ = DescribeTable("A write through v1 keeps what KubeFleet has only in v1beta1",
	func(k kinds, spec, status string) {
		for kind := range k {
			o := k.object(kind, "v1beta1", spec)
			Expect(hub.Client.Create(ctx, o, strict)).To(Succeed())
			Expect(hub.Client.Status().Patch(ctx, o, mergePatch("status: {"+status+"}"))).To(Succeed())

			v1 := k.object(kind, "v1", "")
			Expect(hub.Client.Get(ctx, client.ObjectKeyFromObject(o), v1)).To(Succeed())
			v1.SetLabels(map[string]string{"written": "v1"})
			Expect(hub.Client.Update(ctx, v1, strict)).To(Succeed())
			Expect(hub.Client.Status().Update(ctx, v1)).To(Succeed())

			Expect(hub.Client.Get(ctx, client.ObjectKeyFromObject(o), o)).To(Succeed())
			Expect(o.GetLabels()).To(HaveKey("written"))
			for field, want := range parse(spec) {
				Expect(o.Object["spec"]).To(HaveKeyWithValue(field, want))
			}
			Expect(o.Object["status"]).To(BeComparableTo(parse(status)))
		}
	},
	Entry("in a placement", placements,
		`strategy: {type: External, deleteStrategy: {propagationPolicy: Abandon}, reportBackStrategy: {type: Mirror, destination: WorkAPI}}`,
		`observedResourceIndex: "1"`),
	Entry("in a MemberCluster", members, `deleteOptions: {validationMode: Skip}`, `namespaces: {app: ""}`),
)

var _ = Describe("The Go types", func() {
	DescribeTable("read and write an object without changing its spec",
		func(k kinds, spec string) {
			for kind := range k {
				o := k.object(kind, "v1beta1", spec)
				Expect(hub.Client.Create(ctx, o, strict)).To(Succeed())
				empty, err := hub.Client.Scheme().New(o.GroupVersionKind())
				Expect(err).NotTo(HaveOccurred())
				Expect(hub.Client.Get(ctx, client.ObjectKeyFromObject(o), empty.(client.Object))).To(Succeed())
				typed := empty.DeepCopyObject().(client.Object)
				Expect(hub.Client.Update(ctx, typed, strict)).To(Succeed())
				Expect(typed.GetGeneration()).To(BeEquivalentTo(1))
			}
		},
		Entry("a bare placement", placements, ``),
		Entry("a placement with zeros and empty lists", placements, `policy: {placementType: PickN, numberOfClusters: 0,
			affinity: {placementAffinity: {labelSelector: {}}, clusterAffinity: {`+required(`{propertySelector: {matchExpressions: []}}`)+`,
				preferredDuringSchedulingIgnoredDuringExecution: [{weight: 0, preference: {}}]}}},
			strategy: {rollingUpdate: {maxSurge: 0, unavailablePeriodSeconds: 0}, applyStrategy: {}, reportBackStrategy: {}}`),
		Entry("an override for all clusters", overrides, onClusters(``)),
		Entry("an override with empty values", overrides, patching(`{op: add, path: /a}, {op: add, path: /a, value: {b: null}},
			{op: add, path: /a, value: ""}, {op: add, path: /a, value: false}, {op: add, path: /a, value: []}, {op: remove, path: /a}`)),
		Entry("an envelope", envelopes, ``),
		Entry("a strategy without stages", strategies, ``),
		Entry("a stage for all clusters", strategies, `stages: [{name: a, labelSelector: {}}]`),
		Entry("a run", runs, ``),
		Entry("an approval request", approvals, ``),
		Entry("an eviction", evictions, ``),
		Entry("a budget of 0", budgets, `minAvailable: 0`),
		Entry("a MemberCluster", members, ``),
	)

	It("read a patch's null as no value, which means the same", func() {
		o := overrides.object("ResourceOverride", "v1beta1", patching(`{op: add, path: /a, value: null}`))
		Expect(hub.Client.Create(ctx, o, strict)).To(Succeed())
		var typed placement.ResourceOverride
		Expect(hub.Client.Get(ctx, client.ObjectKeyFromObject(o), &typed)).To(Succeed())
		Expect(typed.Spec.Policy.OverrideRules[0].JSONPatchOverrides).To(HaveExactElements(placement.JSONPatch{Op: "add", Path: "/a"}))
		Expect(hub.Client.Update(ctx, &typed, strict)).To(Succeed())
	})

	named := metav1.ObjectMeta{GenerateName: "typed-"}

	It("write a snapshot of nothing", func() {
		Expect(tryCreate(&placement.ClusterResourceSnapshot{ObjectMeta: named})).To(Succeed())
	})

	It("leave a required field to its default", func() {
		Expect(tryCreate(&placement.ClusterResourcePlacement{ObjectMeta: named, Spec: placement.PlacementSpec{
			ResourceSelectors: []placement.ResourceSelector{{Version: "v1", Kind: "Namespace"}},
			Strategy:          placement.Strategy{ReportBackStrategy: &placement.ReportBackStrategy{}},
		}})).To(Succeed())
	})

	It("write a run's status with an empty stage and a wait of under a second", func() {
		run := &placement.ClusterStagedUpdateRun{ObjectMeta: named}
		Expect(hub.Client.Create(ctx, run)).To(Succeed())
		run.Status.DeletionStageStatus = &placement.StageStatus{StageName: "last"}
		run.Status.StagedUpdateStrategySnapshot = &placement.UpdateStrategySpec{Stages: []placement.Stage{{
			Name:            "a",
			AfterStageTasks: []placement.StageTask{{Type: placement.TimedWaitTask, WaitTime: &metav1.Duration{Duration: time.Second / 2}}},
		}}}
		Expect(hub.Client.Status().Update(ctx, run)).To(Succeed())
	})
})

var _ = It("A policy snapshot is not held to a placement's rules", func() {
	twins("ClusterSchedulingPolicySnapshot", "SchedulingPolicySnapshot", `policyHash: YQ==`).creating(`policy: {placementType: PickN}`, accepted)
})

var _ = It("Short names are KubeFleet's, but for rs, which is a ReplicaSet", func() {
	_, lists, err := discovery.NewDiscoveryClientForConfigOrDie(hub.Admin).ServerGroupsAndResources()
	Expect(err).NotTo(HaveOccurred())
	meanings := map[string]sets.Set[string]{}
	for _, list := range lists {
		for _, resource := range list.APIResources {
			for _, short := range resource.ShortNames {
				meanings[short] = meanings[short].Union(sets.New(resource.Kind))
			}
		}
	}
	for short, kind := range map[string]string{
		"cluster": "MemberCluster", "crp": "ClusterResourcePlacement", "rp": "ResourcePlacement", "crps": "ClusterResourcePlacementStatus",
		"csps": "ClusterSchedulingPolicySnapshot", "sps": "SchedulingPolicySnapshot", "crs": "ClusterResourceSnapshot", "rs": "ReplicaSet",
		"csus": "ClusterStagedUpdateStrategy", "sus": "StagedUpdateStrategy", "csur": "ClusterStagedUpdateRun", "sur": "StagedUpdateRun",
		"careq": "ClusterApprovalRequest", "areq": "ApprovalRequest",
		"crpe": "ClusterResourcePlacementEviction", "crpdb": "ClusterResourcePlacementDisruptionBudget",
	} {
		Expect(sets.List(meanings[short])).To(ConsistOf(kind), short)
	}
})

// printed returns the columns of kubectl get -o wide, as name=cell. Those that only -o wide shows end in *.
func printed(o *unstructured.Unstructured) string {
	GinkgoHelper()
	gvk := o.GroupVersionKind()
	mapping, err := hub.Client.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	Expect(err).NotTo(HaveOccurred())
	body, err := discovery.NewDiscoveryClientForConfigOrDie(hub.Admin).RESTClient().Get().
		AbsPath(path.Join("/apis", o.GetAPIVersion())).NamespaceIfScoped(o.GetNamespace(), o.GetNamespace() != "").
		Resource(mapping.Resource.Resource).Name(o.GetName()).
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(ctx)
	Expect(err).NotTo(HaveOccurred())
	var table metav1.Table
	Expect(json.Unmarshal(body, &table)).To(Succeed())
	var columns []string
	for i, column := range table.ColumnDefinitions[1:] {
		cell := table.Rows[0].Cells[i+1]
		if column.Type == "date" && cell != nil {
			cell = "date"
		}
		columns = append(columns, fmt.Sprintf("%s%s=%v", column.Name, strings.Repeat("*", int(column.Priority)), cell))
	}
	return strings.Join(columns, " ")
}

var _ = DescribeTable("kubectl get prints",
	func(k kinds, spec, conditionTypes, status, want string) {
		k.each(spec, func(o *unstructured.Unstructured) {
			Expect(hub.Client.Create(ctx, o, strict)).To(Succeed())
			types := strings.Fields(strings.ReplaceAll(conditionTypes, "<kind>", o.GetKind()))
			Expect(hub.Client.Status().Patch(ctx, o, mergePatch(conditions(types...)))).To(Succeed())
			Expect(hub.Client.Status().Patch(ctx, o, mergePatch("status: {"+status+"}"))).To(Succeed())
			Expect(printed(o)).To(Equal(want))
		})
	},
	Entry("a placement", placements, `policy: {}, includeDependencies: true, resourceSelectors: [{group: "", version: v1, kind: ConfigMap}]`,
		"<kind>Scheduled <kind>WorkSynchronized <kind>Available", `summary: {progress: 3/5, reason: ApplyFailed}`,
		"Gen=1 Type*=PickAll Scheduled=True Scheduled-Gen=1 Work-Synchronized*=True Work-Synchronized-Gen*=1 Available=True Available-Gen=1 Ready=3/5 Reason=ApplyFailed Age=date "+
			`Selectors*=[{"group":"","kind":"ConfigMap","selectionScope":"NamespaceWithResources","version":"v1"}] Policy*={"placementType":"PickAll"} Dependencies*=true`),
	Entry("a MemberCluster", members, ``, "Joined Reachable", `agentStatus: [{type: MemberAgent, lastReceivedHeartbeat: "2026-01-01T00:00:00Z"}],
		properties: {kubernetes-fleet.io/node-count: {value: "3", observationTime: "2026-01-01T00:00:00Z"}},
		resourceUsage: {available: {cpu: "1", memory: 1Gi}, allocatable: {cpu: "2", memory: 2Gi}}`,
		"Joined=True Reachable=True Age=date Member-Agent-Last-Seen=date Node-Count=3 Available-CPU=1 Available-Memory=1Gi Allocatable-CPU*=2 Allocatable-Memory*=2Gi"),
	Entry("an override", overrides, ``, "Applied", ``, "Applied=True Reason=Because Age=date"),
	Entry("a run", runs, ``, "Initialized Progressing Succeeded", `resourceSnapshotIndexUsed: "4"`,
		"Placement=app Resource-Snapshot-Index=4 State=Initialize Initialized=True Progressing=True Succeeded=True Reason=Because Age=date Strategy*=slow"),
	Entry("an approval request", approvals, ``, "Approved", ``, "Update-Run=run Stage=prod Approved=True Age=date"),
	Entry("an eviction", evictions, ``, "Valid Executed", ``, "Placement=app Cluster=east Valid=True Executed=True Age=date"),
	Entry("a resource snapshot", twins("ClusterResourceSnapshot", "ResourceSnapshot", `selectedResources: []`), ``, "", ``, "Gen=1 Age=date"),
)

var _ = It("kubectl explain describes every field that a user writes", func() {
	var undescribed []string
	var walk func(at string, schema apiextensionsv1.JSONSchemaProps)
	walk = func(at string, schema apiextensionsv1.JSONSchemaProps) {
		if schema.Items != nil {
			schema = *schema.Items.Schema
		}
		for name, field := range schema.Properties {
			if field.Description == "" {
				undescribed = append(undescribed, at+"."+name)
			}
			walk(at+"."+name, field)
		}
	}
	objects, err := charts.Hub.Render(ctx, rig.Namespace, nil)
	Expect(err).NotTo(HaveOccurred())
	walked := 0
	for _, o := range objects {
		if o.GetKind() != "CustomResourceDefinition" || !strings.HasSuffix(o.GetName(), ".kubernetes-fleet.io") {
			continue
		}
		var crd apiextensionsv1.CustomResourceDefinition
		Expect(runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &crd)).To(Succeed())
		if kind := crd.Spec.Names.Kind; !strings.HasSuffix(kind, "Snapshot") {
			walk(kind+".spec", crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"])
			walked++
		}
	}
	Expect(walked).To(BeNumerically(">", 0))
	Expect(undescribed).To(BeEmpty())
})
