package mirror

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/replicas"
	"flotilla.dev/flotilla/pkg/selection"
)

// Totals is the Source of a workload: its copies on all clusters.
type Totals struct {
	Paths  delivery.ScalePaths
	Copies []Copy
}

// Copy is a workload on one cluster.
type Copy struct {
	// Picked is false for a cluster that is being vacated.
	Picked bool
	// Original is the hub's object as it was when the cluster was given it, or zero.
	Original manifest.Manifest
	// Share is set if the replicas are divided.
	Share *delivery.Share

	// Reported is the last that the member said, or zero. Current is true if that answers its present instruction.
	Reported             delivery.ObjectStatus
	Current, Unavailable bool
	// Silent members' reports add nothing to the totals.
	Silent bool
}

// CopiesOn returns what a binding, which may be nil, says of each workload.
func CopiesOn(b *delivery.ClusterBinding) func(manifest.ID) Copy {
	if b == nil {
		return func(manifest.ID) Copy { return Copy{} }
	}
	reported, unavailable, shares := byObject(b.Status.Statuses), map[manifest.ID]bool{}, map[manifest.ID]*delivery.Share{}
	for _, failed := range b.Status.FailedPlacements {
		unavailable[manifest.IDOf(failed.ResourceIdentifier)] = true
	}
	if b.Spec.Replicas.Divides() {
		for _, share := range b.Spec.Replicas.Shares {
			shares[manifest.ID(share.WorkloadID)] = &share
		}
	}
	return func(id manifest.ID) Copy {
		return Copy{Share: shares[id], Reported: reported[id], Current: b.Current() != nil, Unavailable: unavailable[id]}
	}
}

var countNames = regexp.MustCompile(`^replicas$|Replicas$|^number[A-Z]|NumberScheduled$`)

// isCount reports whether a field of a status adds up.
func isCount(field string, value any) bool {
	_, isNumber := value.(int64)
	return isNumber && countNames.MatchString(field)
}

func (t Totals) digest() [sha256.Size]byte {
	hash := sha256.New()
	for _, c := range t.Copies {
		_, _ = fmt.Fprintln(hash, c.Picked, c.Original.Digest, c.Share, c.Reported.Status, c.Reported.Generation, c.Current, c.Unavailable, c.Silent)
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// reading is a Copy, measured against the hub's object.
type reading struct {
	Copy
	status   map[string]any
	outdated bool
}

func (t Totals) statusFor(onHub *unstructured.Unstructured) (map[string]any, error) {
	readings, err := t.read(onHub)
	if err != nil {
		return nil, err
	}
	last, _, _ := unstructured.NestedMap(onHub.Object, "status")
	heard := slices.DeleteFunc(slices.Clone(readings), func(r reading) bool { return r.Silent || r.status == nil })
	status := last
	if len(heard) == 0 {
		delete(status, "conditions")
	} else {
		status, _ = decode(slices.MaxFunc(heard, func(a, b reading) int { return cmp.Compare(a.trouble(), b.trouble()) }).Reported.Status)
		// The hub refuses a StatefulSet's count of collisions if it goes down.
		if before := number(last, "collisionCount"); before > number(status, "collisionCount") {
			status["collisionCount"] = before
		}
	}
	t.addUp(status, heard)

	observed := onHub.GetGeneration()
	if !t.fulfil(onHub, readings) {
		observed--
	}
	conditions, _ := status["conditions"].([]any)
	for _, holder := range append(conditions, status) {
		setObserved(holder, observed)
	}
	return status, nil
}

func (t Totals) read(onHub *unstructured.Unstructured) ([]reading, error) {
	wanted, err := selection.ManifestOf(onHub.DeepCopy())
	if err != nil {
		return nil, err
	}
	scaledOnly := map[[sha256.Size]byte]bool{}
	readings := make([]reading, len(t.Copies))
	for i, c := range t.Copies {
		r := reading{Copy: c, outdated: c.Original.Digest != wanted.Digest}
		if r.outdated && c.Share != nil {
			if _, known := scaledOnly[c.Original.Digest]; !known {
				scaledOnly[c.Original.Digest] = replicas.SameButForCount(c.Original, wanted, t.Paths)
			}
			r.outdated = !scaledOnly[c.Original.Digest]
		}
		if c.Reported.Status != "" {
			if r.status, err = decode(c.Reported.Status); err != nil && !c.Silent {
				return nil, err
			}
		}
		readings[i] = r
	}
	return readings, nil
}

// trouble ranks clusters. The totals show the conditions of the one that has the most.
type trouble int

const (
	atWork trouble = iota + 1
	down
	stalled
	// givenUp means that the controller has declared the rollout failed.
	givenUp
)

func (r reading) trouble() (rank trouble) {
	if r.Unavailable {
		rank = atWork
	}
	conditions, _ := r.status["conditions"].([]any)
	for _, c := range conditions {
		c, _ := c.(map[string]any)
		switch fmt.Sprint(c["type"], "=", c["status"]) {
		case "Progressing=False":
			return givenUp
		case "ReplicaFailure=True", "Stalled=True":
			rank = max(rank, stalled)
		case "Available=False", "Ready=False":
			rank = max(rank, down)
		}
	}
	return rank
}

// addUp replaces the counts in a status with their sums.
func (t Totals) addUp(status map[string]any, readings []reading) {
	for field, value := range status {
		if isCount(field, value) {
			status[field] = int64(0)
		}
	}
	path, created := t.Paths.StatusFields()[1:], int64(0)
	for _, r := range readings {
		created += number(r.status, path...)
		for field, value := range r.status {
			// What a cluster calls updated is not, while it has an older version.
			if stale := r.outdated && strings.HasPrefix(field, "updated"); isCount(field, value) && !stale {
				status[field] = number(status, field) + number(r.status, field)
			}
		}
	}
	if created > 0 || number(status, path...) > 0 {
		_ = unstructured.SetNestedField(status, created, path...) // a status of another shape has no such count
	}
}

// fulfil reports whether every picked cluster has what the hub's object asks for.
func (t Totals) fulfil(onHub *unstructured.Unstructured, readings []reading) bool {
	picked := slices.DeleteFunc(slices.Clone(readings), func(r reading) bool { return !r.Picked })
	divided, shares := false, int64(0)
	// Not every kind's controller says which generation it has seen.
	says := slices.ContainsFunc(picked, func(r reading) bool { return observedIn(r.status) > 0 })
	for _, r := range picked {
		switch {
		case r.outdated || !r.Current || r.status == nil || says && observedIn(r.status) < r.Reported.Generation:
			return false
		case r.Share == nil && len(readings) > 1 && r.Unavailable && r.trouble() != givenUp:
			// Tools compare the sums with one cluster's count, so the others would hide that this one falls short.
			return false
		case r.Share != nil && r.Share.Count != r.Share.Target:
			return false
		case r.Share != nil:
			divided, shares = true, shares+int64(r.Share.Target)
		}
	}
	total, found, _ := unstructured.NestedInt64(onHub.Object, t.Paths.SpecFields()...)
	return len(picked) > 0 && (!divided || !found || shares == total)
}

func number(status map[string]any, path ...string) int64 {
	n, _, _ := unstructured.NestedInt64(status, path...)
	return n
}

// observedIn also reads a generation that is given as text, as setObserved writes one.
func observedIn(status map[string]any) int64 {
	generation, _ := strconv.ParseInt(fmt.Sprint(status["observedGeneration"]), 10, 64) // anything else is zero
	return generation
}

func setObserved(holder any, generation int64) {
	switch fields, _ := holder.(map[string]any); fields["observedGeneration"].(type) {
	case int64:
		fields["observedGeneration"] = generation
	case string:
		fields["observedGeneration"] = strconv.FormatInt(generation, 10)
	}
}
