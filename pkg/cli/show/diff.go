// Package show prints and compares manifests, without their secrets.
package show

import (
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/pkg/manifest"
)

// Action is what happens to an object.
type Action string

// The actions.
const (
	Added   Action = "added"
	Changed Action = "changed"
	Removed Action = "removed"
)

// Change is how one object differs.
type Change struct {
	manifest.ID
	Action Action `json:"action"`
	// Diff holds the hunks of a unified diff of the object's YAML.
	Diff string `json:"diff,omitempty"`
}

// Pair is two versions of an object. Either may be the zero Manifest, for none.
type Pair struct{ Before, After manifest.Manifest }

// Pairs lists the objects that differ, in the order of after, and then those removed.
func Pairs(before, after []manifest.Manifest) (pairs []Pair) {
	left := make(map[manifest.ID]manifest.Manifest, len(before))
	for _, m := range before {
		left[m.ID] = m
	}
	for _, m := range after {
		if left[m.ID].Digest != m.Digest {
			pairs = append(pairs, Pair{left[m.ID], m})
		}
		delete(left, m.ID)
	}
	for _, m := range before {
		if _, removed := left[m.ID]; removed {
			pairs = append(pairs, Pair{Before: m})
		}
	}
	return pairs
}

// Summary is Change without the diff.
func (p Pair) Summary() Change {
	switch {
	case p.Before.JSON == nil:
		return Change{ID: p.After.ID, Action: Added}
	case p.After.JSON == nil:
		return Change{ID: p.Before.ID, Action: Removed}
	}
	return Change{ID: p.After.ID, Action: Changed}
}

// Change says how the two differ.
func (p Pair) Change(reveal Reveal) (c Change, err error) {
	c = p.Summary()
	c.Diff, err = p.unified(reveal)
	return c, err
}

// Diff is the Change of each of the Pairs.
func Diff(before, after []manifest.Manifest, reveal Reveal) ([]Change, error) {
	changes := []Change{}
	for _, pair := range Pairs(before, after) {
		c, err := pair.Change(reveal)
		if err != nil {
			return nil, err
		}
		changes = append(changes, c)
	}
	return changes, nil
}

func (p Pair) unified(reveal Reveal) (string, error) {
	var objects [2]map[string]any
	for i, m := range []manifest.Manifest{p.Before, p.After} {
		if m.JSON != nil {
			obj, err := m.Object()
			if err != nil {
				return "", err
			}
			objects[i] = obj.Object
		}
	}
	hide(objects[1], objects[0], reveal)
	hide(objects[0], nil, reveal)
	var lines [2][]string
	for i, object := range objects {
		if object != nil {
			encoded, err := yaml.Marshal(object)
			if err != nil {
				return "", err
			}
			lines[i] = slices.Collect(strings.Lines(string(encoded)))
		}
	}
	return difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: lines[0], B: lines[1], Context: 3})
}
