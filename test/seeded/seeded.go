// Package seeded makes a test package's property tests repeatable, by being imported.
// Flags still override it: -rapid.seed=0 explores.
package seeded

import (
	"flag"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	_ "pgregory.net/rapid" // registers the flags
)

func init() {
	utilruntime.Must(flag.Set("rapid.seed", "1"))
	utilruntime.Must(flag.Set("rapid.nofailfile", "true"))
}
