package charts

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

func render(t *testing.T, chart Chart, values Values) []*unstructured.Unstructured {
	t.Helper()
	objects, err := chart.Render(t.Context(), "fleet-system", values)
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func TestValuesBecomeArguments(t *testing.T) {
	const awkward = `--note=a: "b" #c`
	tests := map[string]struct {
		chart  Chart
		values Values
		want   []string
	}{
		"hub": {
			chart:  Hub,
			values: Values{"skippedPropagatingAPIs": "apps;v1/Secret,Pod", "enableWorkload": true, "metricsPort": 8080},
			want:   []string{"--skipped-propagating-apis=apps;v1/Secret,Pod", "--enable-workload=true", "--metrics-bind-address=:8080"},
		},
		"member": {
			chart:  Member,
			values: Values{"clusterName": "edge", "confineToNamespaces": []string{"a", "b"}, "hub": Values{"name": "second"}},
			want:   []string{"--cluster-name=edge", "--confine-to-namespaces=a,b", "--hub-name=second"},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			tc.values["extraArgs"] = []string{awkward}
			objects := render(t, tc.chart, tc.values)
			i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Deployment" })
			var deployment appsv1.Deployment
			if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects[i].Object, &deployment, true); err != nil {
				t.Fatal(err)
			}
			args := deployment.Spec.Template.Spec.Containers[0].Args
			for _, want := range tc.want {
				if !slices.Contains(args, want) {
					t.Errorf("args %q lack %q", args, want)
				}
			}
			if last := args[len(args)-1]; last != awkward {
				t.Errorf("last arg = %q, want %q", last, awkward)
			}
		})
	}
}

func TestUninstallingTheHubKeepsItsData(t *testing.T) {
	kinds := map[string]int{}
	for _, object := range render(t, Hub, nil) {
		kind := object.GetKind()
		kinds[kind]++
		if (kind == "CustomResourceDefinition" || kind == "Namespace") && object.GetAnnotations()["helm.sh/resource-policy"] != "keep" {
			t.Errorf("an uninstall would delete %s %s", kind, object.GetName())
		}
	}
	crds, err := files.ReadDir("hub-agent/crd")
	if err != nil {
		t.Fatal(err)
	}
	if got := kinds["CustomResourceDefinition"]; got != len(crds) {
		t.Errorf("rendered %d CRDs from %d files", got, len(crds))
	}
}

func TestConfinedMemberGetsNothingAtClusterScope(t *testing.T) {
	var got []string
	for _, object := range render(t, Member, Values{"clusterName": "edge", "confineToNamespaces": []string{"a", "a", "123"}}) {
		got = append(got, object.GetNamespace()+" "+object.GetKind())
	}
	slices.Sort(got)
	want := []string{
		"123 Role", "123 RoleBinding", "a Role", "a RoleBinding",
		"fleet-system Deployment", "fleet-system Role", "fleet-system RoleBinding", "fleet-system ServiceAccount",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("objects (-want +got):\n%s", diff)
	}
}

func TestMemberNeedsAName(t *testing.T) {
	if _, err := Member.Render(t.Context(), "fleet-system", nil); err == nil || !strings.Contains(err.Error(), "set clusterName") {
		t.Errorf("Render() = %v, want an error that asks for clusterName", err)
	}
}
