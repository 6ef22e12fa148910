package tenancy

import (
	"context"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
)

// What accounts may do is tested against a real API server, in test/api.

func TestGuessPlural(t *testing.T) {
	want := map[string]string{
		"Widget": "widgets", "Gateway": "gateways", "NetworkPolicy": "networkpolicies", "Ingress": "ingresses",
		"Mesh": "meshes", "Sandbox": "sandboxes", "Elasticsearch": "elasticsearches", "Endpoints": "endpoints",
	}
	got := map[string]string{}
	for kind := range want {
		got[kind] = guessPlural(kind)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("guessPlural() (-want +got):\n%s", diff)
	}
}

var errAway = errors.New("the hub is away")

// absentHub knows its kinds, and then fails every request.
type absentHub struct {
	client.Client
	requests int
}

func (*absentHub) Resource(schema.GroupKind) (plural string, namespaced, served bool, err error) {
	return "secrets", true, true, nil
}

func (h *absentHub) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	h.requests++
	return errAway
}

func (h *absentHub) Create(context.Context, client.Object, ...client.CreateOption) error {
	h.requests++
	return errAway
}

func TestAFailedRequestIsNoAnswer(t *testing.T) {
	for _, account := range []string{"", "named"} {
		hub := &absentHub{}
		review := NewAuthority(hub, hub, hub, "admin").Review("team", account)
		for attempt := 1; attempt <= 2; attempt++ {
			err := review.Selectors(t.Context(), []placement.ResourceSelector{{Kind: "Secret"}})
			if !errors.Is(err, errAway) || errors.As(err, new(DeniedError)) || hub.requests != attempt {
				t.Errorf("account %q, attempt %d: got %v after %d requests, want the failure of a new request", account, attempt, err, hub.requests)
			}
		}
	}
}
