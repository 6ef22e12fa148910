// Package layers holds the imports to the architecture.
package layers

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"
)

const module = "flotilla.dev/flotilla/"

// reach returns those of our packages that a package depends on, however indirectly.
func reach(t *testing.T, name string) sets.Set[string] {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Deps "\n"}}`, module+name).Output()
	if err != nil {
		t.Fatalf("listing the imports of %s: %v", name, err)
	}
	found := sets.New[string]()
	for dependency := range strings.FieldsSeq(string(out)) {
		if path, ours := strings.CutPrefix(dependency, module); ours {
			found.Insert(path)
		}
	}
	return found
}

func TestAgentsShareOnlyWhatTravelsBetweenThem(t *testing.T) {
	shared := reach(t, "cmd/hubagent").Intersection(reach(t, "cmd/memberagent"))
	// A package that imports nothing of ours, not even the API's types, is as good as a library.
	aboutFleets := slices.DeleteFunc(sets.List(shared), func(name string) bool {
		return strings.HasPrefix(name, "apis") || reach(t, name).Len() == 0
	})
	if diff := cmp.Diff([]string{"pkg/manifest", "pkg/payload"}, aboutFleets); diff != "" {
		t.Errorf("what both agents use, beside apis/ (-want +got):\n%s", diff)
	}
}

func TestDecisionsKnowNothingOfTheirCallers(t *testing.T) {
	for _, name := range []string{"scheduler/plugins", "render", "rollout", "replicas", "failover", "status", "hold", "propagator"} {
		for dependency := range reach(t, "pkg/"+name) {
			if strings.HasPrefix(dependency, "pkg/controllers") || strings.HasPrefix(dependency, "pkg/cli") {
				t.Errorf("pkg/%s depends on %s", name, dependency)
			}
		}
	}
}
