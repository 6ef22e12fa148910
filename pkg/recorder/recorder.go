// Package recorder writes events about the fleet's kinds so that kubectl finds them.
package recorder

import (
	"fmt"
	"hash/crc32"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/reference"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
)

// Recorder is safe for concurrent use.
type Recorder struct {
	events events.EventRecorder
	scheme *runtime.Scheme
}

// New returns the hub agent's recorder.
func New(mgr manager.Manager) Recorder {
	return Recorder{mgr.GetEventRecorder("flotilla"), mgr.GetScheme()}
}

// Event names the object in its preferred version, not the one that the agent speaks: `kubectl events --for` looks for no other.
func (r Recorder) Event(regarding runtime.Object, eventType, reason, action, message string) {
	if ref, err := reference.GetReference(r.scheme, regarding); err == nil { // or else the recorder logs why not
		ref.APIVersion = schema.GroupVersion{Group: ref.GroupVersionKind().Group, Version: placement.OwnerVersion.Version}.String()
		regarding = ref
	}
	// client-go counts an event that differs only in its message as a repeat, and drops that message.
	action = fmt.Sprintf("%s/%08x", action, crc32.ChecksumIEEE([]byte(message)))
	r.events.Eventf(regarding, nil, eventType, reason, action, "%s", delivery.Clip(message))
}
