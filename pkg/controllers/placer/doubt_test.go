package placer

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestMayHaveHappened(t *testing.T) {
	bindings := schema.GroupResource{Resource: "clusterbindings"}
	tests := map[string]struct {
		err  error
		want bool
	}{
		"no error":                     {nil, false},
		"no namespace":                 {apierrors.NewNotFound(bindings, "a"), false},
		"no right":                     {apierrors.NewForbidden(bindings, "a", errors.New("no")), false},
		"no answer":                    {io.ErrUnexpectedEOF, true},
		"a timeout of the store":       {apierrors.NewServerTimeout(bindings, "update", 2), true},
		"a create that was sent again": {apierrors.NewAlreadyExists(bindings, "a"), true},
		"a patch that was sent again":  {apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", bindings, "", "test failed", 0, false), true},
		"a wrapped refusal":            {fmt.Errorf("writing: %w", apierrors.NewNotFound(bindings, "a")), false},
	}
	for name, tc := range tests {
		if got := mayHaveHappened(tc.err); got != tc.want {
			t.Errorf("%s: mayHaveHappened() = %t, want %t", name, got, tc.want)
		}
	}
}
