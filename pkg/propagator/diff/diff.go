// Package diff lists the differences between two versions of an object, in a
// form that is safe to show. It does no I/O.
package diff

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"flotilla.dev/flotilla/apis/placement"
)

const (
	maxEntries    = 100
	maxValueBytes = 256
	maxPathBytes  = 512
	redacted      = "(redacted for security reasons)"
)

// Options say what to compare and what to show.
type Options struct {
	// Manifest tells which reserved labels and annotations count: those that it sets.
	Manifest *unstructured.Unstructured
	// Marks are the labels and annotations that never count.
	Marks []string
	// DeclaredOnly ignores the fields that only the member has.
	DeclaredOnly bool
	// PathsOnly leaves the values out.
	PathsOnly bool
}

// Missing is the difference of an object that the member lacks.
func Missing() []placement.FieldDiff {
	return []placement.FieldDiff{{Path: "/", ValueInHub: "(the whole object)"}}
}

// Objects lists up to 100 differences, in a stable order.
func Objects(hub, member *unstructured.Unstructured, opts Options) []placement.FieldDiff {
	c := comparison{Options: opts, secret: member.GroupVersionKind().GroupKind() == schema.GroupKind{Kind: "Secret"}}
	c.compare("", c.content(hub), c.content(member))
	return c.found
}

type comparison struct {
	Options
	secret bool
	found  []placement.FieldDiff
}

// content returns the part of an object that counts.
func (c *comparison) content(obj *unstructured.Unstructured) map[string]any {
	content := maps.Clone(obj.Object)
	delete(content, "status")
	content["metadata"] = map[string]any{
		"labels":      c.counted(obj.GetLabels(), c.Manifest.GetLabels()),
		"annotations": c.counted(obj.GetAnnotations(), c.Manifest.GetAnnotations()),
	}
	return content
}

func (c *comparison) counted(values, declared map[string]string) map[string]any {
	kept := map[string]any{}
	for key, value := range values {
		_, isDeclared := declared[key]
		reserved := strings.Contains(key, "kubernetes.io/") || strings.Contains(key, "k8s.io/") || strings.Contains(key, "kubernetes-fleet.io/")
		if (isDeclared || !reserved) && !slices.Contains(c.Marks, key) {
			kept[key] = value
		}
	}
	return kept
}

var escape = strings.NewReplacer("~", "~0", "/", "~1")

func (c *comparison) compare(path string, hub, member any) {
	hubMap, hubIsMap := hub.(map[string]any)
	memberMap, memberIsMap := member.(map[string]any)
	hubList, hubIsList := hub.([]any)
	memberList, memberIsList := member.([]any)
	switch {
	case len(c.found) == maxEntries, hub == nil && c.DeclaredOnly, strings.HasSuffix(path, "/template/metadata/creationTimestamp"):
	case hubIsMap && memberIsMap:
		keys := slices.AppendSeq(slices.Collect(maps.Keys(hubMap)), maps.Keys(memberMap))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			c.compare(path+"/"+escape.Replace(key), hubMap[key], memberMap[key])
		}
	case hubIsList && memberIsList:
		for i := range max(len(hubList), len(memberList)) {
			switch {
			case i >= len(hubList):
				c.add(path+"/-", nil, memberList[i])
			case i >= len(memberList):
				c.add(path+"/"+strconv.Itoa(i), hubList[i], nil)
			default:
				c.compare(path+"/"+strconv.Itoa(i), hubList[i], memberList[i])
			}
		}
	case member == nil && (hubIsMap || hubIsList) && len(hubMap)+len(hubList) == 0 && !strings.Contains(path[1:], "/"):
		// The server does not store an empty data or rules.
	case hubIsMap || hubIsList || hub != member:
		c.add(path, hub, member)
	}
}

func (c *comparison) add(path string, hub, member any) {
	if len(c.found) < maxEntries {
		c.found = append(c.found, placement.FieldDiff{Path: Cut(path, maxPathBytes), ValueInHub: c.show(path, hub), ValueInMember: c.show(path, member)})
	}
}

func (c *comparison) show(path string, value any) string {
	switch {
	case c.PathsOnly || value == nil || value == "":
		return ""
	case c.secret && path != "/type" && path != "/immutable" && !strings.HasPrefix(path, "/metadata/labels/"):
		// Annotations too: tools keep copies of the whole Secret there.
		return redacted
	}
	return Cut(fmt.Sprint(value), maxValueBytes)
}

// Cut shortens a text to a number of bytes, and marks the cut.
func Cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
}

// Summarize keeps the first differences, and folds the rest into one entry.
func Summarize(diffs []placement.FieldDiff, keep int) []placement.FieldDiff {
	if len(diffs) <= keep {
		return diffs
	}
	rest := diffs[keep:]
	folded := placement.FieldDiff{Path: rest[0].Path, ValueInHub: "(omitted)", ValueInMember: "(omitted)"}
	if len(rest) > 1 {
		folded.Path += fmt.Sprintf(" and %d more path(s)", len(rest)-1)
	}
	return append(slices.Clone(diffs[:keep]), folded)
}
