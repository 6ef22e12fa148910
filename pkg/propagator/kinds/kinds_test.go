package kinds

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

func TestAStartingServerProvesNoAbsence(t *testing.T) {
	for name, readyz := range map[string]int{"starting": http.StatusInternalServerError, "ready": http.StatusOK} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/readyz" {
					w.WriteHeader(readyz)
				}
				fmt.Fprint(w, "{}")
			}))
			defer server.Close()
			catalog := NewCatalog(discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL}).RESTClient())
			ready, widget := readyz == http.StatusOK, schema.GroupKind{Group: "example.com", Kind: "Widget"}

			if _, err := catalog.Find(t.Context(), widget.WithVersion("v1")); !errors.Is(err, ErrNotServed) {
				t.Errorf("Find(v1) = %v, want ErrNotServed", err)
			}
			if _, err := catalog.Find(t.Context(), widget.WithVersion("")); errors.Is(err, ErrNotServed) != ready {
				t.Errorf("Find(any version) = %v", err)
			}
			if _, err := catalog.Stored(t.Context()); (err == nil) != ready {
				t.Errorf("Stored() = %v", err)
			}
		})
	}
}
