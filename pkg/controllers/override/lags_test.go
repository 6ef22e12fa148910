package override

import (
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/test/rig"
)

// The test plays the watch, so that it can be as late as it likes.
func TestLagsUntilTheViewHasWhatWasWritten(t *testing.T) {
	log.SetLogger(logr.Discard())
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	hub, err := rig.StartHub(rig.Options{})
	check(err)
	t.Cleanup(func() { check(hub.Close()) })
	catalog := &Catalog{live: hub.Client, entries: map[types.NamespacedName]entry{}}
	view, got := &View{}, map[string]bool{}
	look := func(when, namespace string) {
		got[when], err = catalog.Lags(t.Context(), view, namespace)
		check(err)
	}

	look("with no override", "")
	o := &placement.ResourceOverride{Spec: placement.ResourceOverrideSpec{
		ResourceSelectors: []placement.NamedResource{{Version: "v1", Kind: "Secret", Name: "password"}},
		Policy:            placement.OverridePolicy{OverrideRules: []placement.OverrideRule{{OverrideType: placement.DeleteOverride}}},
	}}
	o.Namespace, o.Name = "default", "hide"
	check(hub.Client.Create(t.Context(), o))
	look("before its event", "default")
	look("in another namespace", "other")
	catalog.Observe(o.DeepCopy(), false)
	look("with an older view", "")
	view, err = catalog.View(t.Context())
	check(err)
	look("with a new view", "")
	o.Spec.ResourceSelectors[0].Name = "key"
	check(hub.Client.Update(t.Context(), o))
	look("after an edit", "")
	catalog.Observe(o.DeepCopy(), false)
	view, err = catalog.View(t.Context())
	check(err)
	check(hub.Client.Delete(t.Context(), o))
	look("after a deletion", "")
	look("after a deletion elsewhere", "other")

	want := map[string]bool{
		"with no override": false, "before its event": true, "in another namespace": false,
		"with an older view": true, "with a new view": false, "after an edit": true,
		"after a deletion": true, "after a deletion elsewhere": false,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("Lags() (-want +got):\n%s", diff)
	}
}
