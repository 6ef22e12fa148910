package membercluster

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"pgregory.net/rapid"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	_ "flotilla.dev/flotilla/test/seeded"
)

func TestTheSameReportChangesNoStoredStatus(t *testing.T) {
	amount := rapid.Map(rapid.StringMatching(`[0-9]{1,19}([mkMGTPE]|[KMGTPE]i)?`), func(s string) delivery.Amount { return delivery.Amount(s) })
	amounts := rapid.Custom(func(t *rapid.T) delivery.Amounts {
		return delivery.Amounts{Capacity: amount.Draw(t, "capacity"), Allocatable: amount.Draw(t, "allocatable"), Available: amount.Draw(t, "available")}
	})
	outcome := rapid.Make[*delivery.Outcome]()
	rapid.Check(t, func(t *rapid.T) {
		member := &cluster.MemberCluster{}
		for step := range 3 {
			f := facts{now: at(10 * step), contact: contact{last: at(10 * step)}, report: delivery.MembershipStatus{
				State: rapid.SampledFrom([]delivery.MembershipState{"", delivery.Joined, delivery.Left}).Draw(t, "state"),
				Observation: delivery.Observation{
					Health:             outcome.Draw(t, "health"),
					PropertyCollection: outcome.Draw(t, "collection"),
					Properties:         rapid.Make[map[string]delivery.PropertyValue]().Draw(t, "properties"),
					Resources:          rapid.MapOf(rapid.Make[corev1.ResourceName](), amounts).Draw(t, "resources"),
				},
			}}
			stored, err := json.Marshal(computeStatus(member, f))
			if err != nil {
				t.Fatal(err)
			}
			member.Status = cluster.MemberClusterStatus{}
			if err := json.Unmarshal(stored, &member.Status); err != nil {
				t.Fatal(err)
			}
			f.now, f.contact.last = at(10*step+5), at(10*step+5)
			if again := computeStatus(member, f); !equality.Semantic.DeepEqual(member.Status, again) {
				t.Fatalf("status (-stored +again):\n%s", cmp.Diff(member.Status, again))
			}
		}
	})
}
