package localfleet

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"
)

func TestReservationsLastAsLongAsTheirOwner(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", "")
	// So many that unreserved random choices would be all but sure to collide.
	const n = 500
	stopped := t.TempDir()
	first, err := reserveAddresses(t.Context(), stopped, n)
	g.Expect(err).NotTo(HaveOccurred())
	second, err := reserveAddresses(t.Context(), t.TempDir(), n)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(sets.New(slices.Concat(first, second)...).Len()).To(Equal(2 * n))

	g.Expect(os.RemoveAll(stopped)).To(Succeed())
	g.Expect(reserveAddresses(t.Context(), t.TempDir(), 1)).To(ConsistOf(MatchRegexp(`^127\.0\.0\.1:2\d{4}$`)))
	cache, err := os.UserCacheDir()
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(os.ReadDir(filepath.Join(cache, "flotilla", "ports"))).To(HaveLen(n + 1))
}
