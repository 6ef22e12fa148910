package propagator

import (
	"testing"

	"flotilla.dev/flotilla/apis/delivery"
)

func TestIsWorkOf(t *testing.T) {
	app, tenant := delivery.PlacementRef{Name: "app"}, delivery.PlacementRef{Namespace: "team", Name: "app"}
	owners := map[string]delivery.PlacementRef{
		"app-work":                           app,
		"app-12":                             app,
		"app-work-envelope-0123456789abcdef": app,
		"app-0-envelope-123e4567-e89b-12d3-a456-426614174000": app,
		"team.app-work":            tenant,
		"team.app-3":               tenant,
		"app":                      {},
		"app-1-work":               {},
		"app-work-work":            {},
		"app-work-envelope-a-work": {},
		"application-work":         {},
	}
	for work, owner := range owners {
		for _, ref := range []delivery.PlacementRef{app, tenant} {
			if got := isWorkOf(ref, work); got != (ref == owner) {
				t.Errorf("isWorkOf(%s, %q) = %t", ref, work, got)
			}
		}
	}
}
