package manifest

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"flotilla.dev/flotilla/apis/placement"
	_ "flotilla.dev/flotilla/test/seeded"
)

func TestCompareRestoresTheOrder(t *testing.T) {
	at := func(group, version, kind, namespace, name string) Manifest {
		return Manifest{ID: ID{group, kind, namespace, name}, Version: version}
	}
	want := []Manifest{
		at("scheduling.k8s.io", "v1", "PriorityClass", "", "z"),
		at("", "v1", "Namespace", "", "a"),
		at("", "v1", "Secret", "z", "z"),
		at("", "v1", "ConfigMap", "a-b", "z"), // "-" sorts before "/"
		at("", "v1", "ConfigMap", "a", "a"),
		at("", "v1", "ConfigMap", "a", "b"),
		at("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "", "a"),
		at("", "v1", "Service", "a", "a"),
		at("apps", "v1", "Deployment", "a", "a"),
		at("autoscaling", "v1", "HorizontalPodAutoscaler", "a", "z"),
		at("autoscaling", "v2", "HorizontalPodAutoscaler", "a", "a"),
		at("admissionregistration.k8s.io", "v1", "ValidatingWebhookConfiguration", "", "a"),
		at("a.example", "v1", "Y", "a", "z"),
		at("a.example", "v1", "Z", "a", "a"),
		at("b.example", "v1", "A", "a", "a"),
	}
	rapid.Check(t, func(t *rapid.T) {
		got := slices.SortedFunc(slices.Values(rapid.Permutation(want).Draw(t, "shuffled")), Compare)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("order (-want +got):\n%s", diff)
		}
	})
}

func TestSumIgnoresOrderAndDivision(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Manifest {
			return Manifest{Digest: [32]byte(rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "digest"))}
		}), 1, 10).Draw(t, "manifests")
		whole := NewSet(all).Sum
		shuffled, cut := rapid.Permutation(all).Draw(t, "shuffled"), rapid.IntRange(0, len(all)).Draw(t, "cut")
		if NewSet(shuffled[:cut]).Sum.Add(NewSet(shuffled[cut:]).Sum) != whole {
			t.Fatal("the parts do not add up to the whole")
		}
		all[0].Envelope = &placement.EnvelopeIdentifier{Name: "other"}
		if NewSet(all).Sum == whole {
			t.Fatal("the sum does not cover envelopes")
		}
	})
}

func TestObjectDoesNotQuoteWhatItCannotDecode(t *testing.T) {
	_, err := Manifest{Kind: "Secret", Name: "db", JSON: []byte(`{"data":"hunter2"}`)}.Object()
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("Object() error = %v, want one without the data", err)
	}
}
