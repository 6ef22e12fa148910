package plan

import (
	"slices"
	"strings"

	"flotilla.dev/flotilla/pkg/cli/text"
)

// grouping gathers the clusters on which each thing happens, in the order of first mention.
type grouping[T comparable] struct {
	things   []T
	clusters map[T][]string
}

func (g *grouping[T]) add(thing T, cluster string) {
	if g.clusters == nil {
		g.clusters = map[T][]string{}
	}
	if g.clusters[thing] == nil {
		g.things = append(g.things, thing)
	}
	g.clusters[thing] = append(g.clusters[thing], cluster)
}

// byClusters joins the things that happen on the very same clusters. The widest come first.
func (g *grouping[T]) byClusters() [][]T {
	joined := text.Group(g.things, func(thing T) string { return strings.Join(g.clusters[thing], " ") })
	slices.SortStableFunc(joined, func(a, b []T) int { return len(g.clusters[b[0]]) - len(g.clusters[a[0]]) })
	return joined
}
