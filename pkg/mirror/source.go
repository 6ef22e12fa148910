package mirror

import (
	"crypto/sha256"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/manifest"
)

// Source is what the status of one object is made from.
type Source interface {
	// digest changes whenever the status might, as long as the hub's object is not edited.
	digest() [sha256.Size]byte
	statusFor(onHub *unstructured.Unstructured) (map[string]any, error)
}

// Whole returns the Sources that pass on one cluster's statuses as they are.
func Whole(statuses []delivery.ObjectStatus) map[manifest.ID]Source {
	sources := map[manifest.ID]Source{}
	for id, s := range byObject(statuses) {
		sources[id] = whole(s.Status)
	}
	return sources
}

type whole string

func (w whole) digest() [sha256.Size]byte { return sha256.Sum256([]byte(w)) }

func (w whole) statusFor(*unstructured.Unstructured) (map[string]any, error) {
	return decode(string(w))
}

func byObject(statuses []delivery.ObjectStatus) map[manifest.ID]delivery.ObjectStatus {
	reported := make(map[manifest.ID]delivery.ObjectStatus, len(statuses))
	for _, s := range statuses {
		if s.Envelope == nil && s.Status != "" {
			reported[manifest.IDOf(s.ResourceIdentifier)] = s
		}
	}
	return reported
}

var errMalformed = fmt.Errorf("a member's report is not a JSON object of at most %d levels", maxDepth)

func decode(text string) (status map[string]any, err error) {
	if kubejson.Unmarshal([]byte(text), &status) != nil || status == nil || depth(status) > maxDepth {
		return nil, errMalformed
	}
	return status, nil
}

// maxDepth keeps a member from storing an object that is too deep for its kind to be listed.
const maxDepth = 100

func depth(value any) (levels int) {
	switch value := value.(type) {
	case map[string]any:
		for _, field := range value {
			levels = max(levels, depth(field))
		}
	case []any:
		for _, item := range value {
			levels = max(levels, depth(item))
		}
	}
	return levels + 1
}
