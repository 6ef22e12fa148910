package text

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

// Count is "1 cluster" or "3 clusters".
func Count[N int | int32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Some lists up to limit names, and counts the rest.
func Some(names []string, limit int) string {
	if len(names) <= limit {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
}

// Bar draws progress. It is full only when all is done, and empty only when nothing is.
func Bar(done, total int) Styled {
	const width = 10
	if done >= total && total > 0 {
		return Good.Of(strings.Repeat("█", width))
	}
	filled := 0
	if done > 0 && total > 0 {
		filled = max(1, done*width/total)
	}
	return Warn.Of(strings.Repeat("█", filled) + strings.Repeat("░", width-filled))
}

// Age is the time since t, as kubectl shows it.
func Age(t time.Time) string { return duration.HumanDuration(time.Since(t)) }

// Group divides items by a key. Groups and their items keep their order.
func Group[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	positions := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, found := positions[k]; !found {
			positions[k], groups = len(groups), append(groups, nil)
		}
		groups[positions[k]] = append(groups[positions[k]], item)
	}
	return groups
}

// Fold is Group, but unless all is set it stops at a limit, and returns the items of the other groups apart.
func Fold[T any, K comparable](items []T, limit int, all bool, key func(T) K) (groups [][]T, rest []T) {
	if groups = Group(items, key); all || len(groups) <= limit {
		return groups, nil
	}
	return groups[:limit], slices.Concat(groups[limit:]...)
}

// Names is Some for items that have names.
func Names[T any](items []T, limit int, name func(T) string) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return Some(names, limit)
}
