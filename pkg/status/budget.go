package status

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
)

// A status stays far below etcd's limit of 1.5 MiB, as every write of it costs in
// proportion to its size. Each part has its own share, so that none starves another.
const (
	clustersBudget  = 384 << 10
	findingsBudget  = 256 << 10
	objectsBudget   = 128 << 10
	workloadsBudget = 192 << 10
)

// budget is a number of bytes of JSON.
type budget int

// spend reports whether an item of a list fits, and if so pays for it.
func (b *budget) spend(bytes int) bool {
	if bytes >= int(*b) {
		return false
	}
	*b -= budget(bytes + len(","))
	return true
}

func encodedSize[T any](value T) int {
	encoded, _ := json.Marshal(value) // API types always encode
	return len(encoded)
}

// textSize is the size of the strings within JSON's quotes.
func textSize(texts ...string) (size int) {
	for _, text := range texts {
		size += len(text)
		for i := range len(text) {
			if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
				size += encodedSize(text) - len(text) - len(`""`)
				break
			}
		}
	}
	return size
}

// entrySize bounds an entry without its findings. It spares every pass the encoding of hundreds of them.
func entrySize(e placement.ClusterStatus, generationSize int) int {
	size := len(`{"clusterName":"","observedResourceIndex":"","conditions":[]}`) + textSize(e.ClusterName, e.ObservedResourceIndex)
	for _, c := range e.Conditions {
		size += len(`{"type":"","status":"","observedGeneration":,"lastTransitionTime":"2006-01-02T15:04:05Z","reason":"","message":""},`) +
			len(c.Type) + len(c.Status) + generationSize + len(c.Reason) + textSize(c.Message)
	}
	if len(e.ClusterResourceOverrides) > 0 {
		size += len(`,"applicableClusterResourceOverrides":[]`) + len(`"",`)*len(e.ClusterResourceOverrides) + textSize(e.ClusterResourceOverrides...)
	}
	if len(e.ResourceOverrides) > 0 {
		size += len(`,"applicableResourceOverrides":[]`)
	}
	for _, o := range e.ResourceOverrides {
		size += len(`{"name":"","namespace":""},`) + textSize(o.Name, o.Namespace)
	}
	return size
}

// worstFirst keeps the order within each severity.
func worstFirst(verdicts []verdict) iter.Seq[*verdict] {
	return func(yield func(*verdict) bool) {
		for s := failed; s <= fine; s++ {
			for i := range verdicts {
				if verdicts[i].severity == s && !yield(&verdicts[i]) {
					return
				}
			}
		}
	}
}

func (v verdict) hasFindings() bool {
	found := v.report().Findings
	return len(found.FailedPlacements)+len(found.DriftedPlacements)+len(found.DiffedPlacements) > 0
}

// listClusters lists the picks by name if they all fit, and else the worst first.
func listClusters(in Input, verdicts []verdict, generation int64) (entries []placement.ClusterStatus, cut bool) {
	previous := make(map[string][]metav1.Condition, len(in.Previous.PlacementStatuses))
	for _, entry := range in.Previous.PlacementStatuses {
		previous[entry.ClusterName] = entry.Conditions
	}
	room, roomForFindings := budget(clustersBudget), budget(findingsBudget)
	generationSize := encodedSize(generation)
	add := func(entry placement.ClusterStatus) bool {
		for i, c := range entry.Conditions {
			entry.Conditions[i].ObservedGeneration = generation
			entry.Conditions[i].LastTransitionTime = since(c, previous[entry.ClusterName], in.Now)
		}
		if !room.spend(entrySize(entry, generationSize)) {
			return false
		}
		entries = append(entries, entry)
		return true
	}

	sharers := 0
	for i := range verdicts {
		if verdicts[i].hasFindings() {
			sharers++
		}
	}
	for v := range worstFirst(verdicts) {
		if !add(v.entry()) {
			return entries, true
		}
		found, kept := v.report().Findings, &entries[len(entries)-1].Findings
		// A cluster leaves room for the next three, so that they show something too.
		share := roomForFindings / budget(min(max(sharers, 1), 4))
		if v.hasFindings() {
			sharers--
		}
		roomForFindings -= share
		kept.FailedPlacements = fitting(&share, found.FailedPlacements, &cut)
		kept.DriftedPlacements = fitting(&share, found.DriftedPlacements, &cut)
		kept.DiffedPlacements = fitting(&share, found.DiffedPlacements, &cut)
		roomForFindings += share
		counts := v.report().Counts
		cut = cut || int(counts.Failed) > len(found.FailedPlacements) || int(counts.Drifted) > len(found.DriftedPlacements) || int(counts.Diffed) > len(found.DiffedPlacements)
	}
	slices.SortFunc(entries, func(a, b placement.ClusterStatus) int { return cmp.Compare(a.ClusterName, b.ClusterName) })

	for _, reason := range in.Shortfall[:max(0, min(len(in.Shortfall), in.Wanted-len(verdicts)))] {
		if !add(placement.ClusterStatus{Conditions: []metav1.Condition{{
			Type: placement.ConditionScheduled, Status: metav1.ConditionFalse, Reason: placement.ReasonScheduleFailed, Message: delivery.Clip(reason),
		}}}) {
			return entries, true
		}
	}
	return entries, cut
}

func fitting[T any](room *budget, items []T, cut *bool) []T {
	for i, item := range items {
		if !room.spend(encodedSize(item)) {
			*cut = true
			return items[:i]
		}
	}
	return items
}

func listObjects(in Input) (objects []placement.ResourceIdentifier, cut bool) {
	if in.Objects == nil {
		return nil, false
	}
	room := budget(objectsBudget)
	for object := range in.Objects {
		// A snapshot lists envelopes, not what they hold, so these are all the fields.
		size := len(`{"group":"","version":"","kind":"","name":"","namespace":""}`) + textSize(object.Group, object.Version, object.Kind, object.Name, object.Namespace)
		if !room.spend(size) {
			break
		}
		objects = append(objects, object)
	}
	return objects, len(objects) < in.ObjectCount
}
