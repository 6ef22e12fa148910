package rollout

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	isTrue    = metav1.ConditionTrue
	isFalse   = metav1.ConditionFalse
	isUnknown = metav1.ConditionUnknown
)

// recorder writes the conditions of one object.
type recorder struct {
	generation int64
	// at is in whole seconds, as it will be stored, so that a status equals its stored copy.
	at      metav1.Time
	changed bool
}

func newRecorder(obj metav1.Object, now time.Time) *recorder {
	return &recorder{generation: obj.GetGeneration(), at: metav1.NewTime(now.Truncate(time.Second))}
}

func (r *recorder) set(conditions *[]metav1.Condition, kind string, status metav1.ConditionStatus, reason, message string) {
	if meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message, ObservedGeneration: r.generation, LastTransitionTime: r.at,
	}) {
		r.changed = true
	}
}

func (r *recorder) restamp(conditions []metav1.Condition) {
	for i := range conditions {
		if conditions[i].ObservedGeneration != r.generation {
			conditions[i].ObservedGeneration, r.changed = r.generation, true
		}
	}
}

// stamp sets a time once.
func (r *recorder) stamp(field **metav1.Time) {
	if *field == nil {
		*field, r.changed = r.at.DeepCopy(), true
	}
}

func has(conditions []metav1.Condition, kind string) bool {
	return meta.FindStatusCondition(conditions, kind) != nil
}
