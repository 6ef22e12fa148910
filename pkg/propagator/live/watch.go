package live

import (
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"

	"flotilla.dev/flotilla/pkg/manifest"
)

// Watch holds the states of one source's objects. It never shows a state older
// than one that was passed to Observe, so nobody has to wait for it to catch up.
type Watch struct {
	Source
	watches   *Watches
	users     int // guarded by watches.mu
	stop      func()
	tried     chan struct{}
	markTried func()

	mu     sync.RWMutex
	states map[cache.ObjectName]*State
	// scaled counts the autoscalers of each target.
	scaled map[manifest.ID]int
	// version is how far the server's events have come.
	version string
	failed  bool
}

// Get returns an object's state, which is zero if the source does not cover it.
// Known is false while the watch is not working.
func (w *Watch) Get(id manifest.ID) (state State, known bool) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if s := w.states[cache.NewObjectName(id.Namespace, id.Name)]; s != nil {
		state = *s
	}
	return state, w.states != nil && !w.failed
}

// Scales reports whether an autoscaler targets the object. Known is false until
// the autoscalers have been listed once.
func (w *Watch) Scales(id manifest.ID) (scales, known bool) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.scaled[id] > 0, w.states != nil
}

// Observe takes in the result of a request, if the watch has yet to bring it.
func (w *Watch) Observe(id manifest.ID, state State) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.states != nil && (w.Unmarked || state.Hub == w.watches.hub) && newer(state.ResourceVersion, w.version) {
		w.put(cache.NewObjectName(id.Namespace, id.Name), &state, false)
	}
}

// newer is false for versions that cannot be compared, which leaves the order to the watch.
func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// put stores or deletes a state unless a newer one is known, and returns whom that concerns.
func (w *Watch) put(name cache.ObjectName, state *State, deleted bool) []Event {
	old := w.states[name]
	if old != nil && (newer(old.ResourceVersion, state.ResourceVersion) || old.ResourceVersion == state.ResourceVersion && !deleted) {
		return nil
	}
	statusOnly := old != nil && !deleted && old.Shape == state.Shape && old.Health == state.Health
	events := []Event{{ID: w.id(name), Last: *state, StatusOnly: statusOnly, Recounted: old != nil && old.Replicas != state.Replicas}}
	count := func(s *State, by int) {
		if s == nil || s.scales == nil || statusOnly {
			return
		}
		if w.scaled[*s.scales] += by; w.scaled[*s.scales] == 0 {
			delete(w.scaled, *s.scales)
		}
		events = append(events, Event{ID: *s.scales})
	}
	count(old, -1)
	if deleted {
		delete(w.states, name)
	} else {
		count(state, +1)
		w.states[name] = state
	}
	return events
}

func (w *Watch) id(name cache.ObjectName) manifest.ID {
	return w.Resource.ID(name.Namespace, name.Name)
}

// change runs an update under the lock, and sends its events outside it.
func (w *Watch) change(update func() []Event) {
	w.mu.Lock()
	events := update()
	w.mu.Unlock()
	for _, e := range events {
		w.watches.notify(e)
	}
}

// fail marks the watch as not working, and reports whether that is news.
func (w *Watch) fail() (news bool) {
	defer w.markTried()
	w.change(func() (events []Event) {
		if news, w.failed = !w.failed, true; news {
			for name := range w.states {
				events = append(events, Event{ID: w.id(name)})
			}
		}
		return events
	})
	return news
}

// store feeds a reflector's events into a watch.
type store struct{ *Watch }

type summary struct {
	name  cache.ObjectName
	state State
}

func (s store) summarize(item any) *summary {
	if obj, whole := item.(*unstructured.Unstructured); whole {
		return &summary{cache.MetaObjectToName(obj), s.Summarize(obj)}
	}
	return item.(*summary)
}

// Transformer trims each object of the first list as it arrives.
func (s store) Transformer() cache.TransformFunc {
	return func(item any) (any, error) { return s.summarize(item), nil }
}

func (s store) Add(item any) error    { return s.event(item, false) }
func (s store) Update(item any) error { return s.event(item, false) }
func (s store) Delete(item any) error { return s.event(item, true) }
func (store) Resync() error           { return nil }

func (s store) event(item any, deleted bool) error {
	obj := s.summarize(item)
	s.change(func() []Event {
		s.version = obj.state.ResourceVersion
		return s.put(obj.name, &obj.state, deleted)
	})
	return nil
}

func (s store) Replace(items []any, version string) error {
	defer s.markTried()
	listed := make(map[cache.ObjectName]*State, len(items))
	for _, item := range items {
		obj := s.summarize(item)
		listed[obj.name] = &obj.state
	}
	s.change(func() (events []Event) {
		if s.states == nil {
			s.states, s.scaled = map[cache.ObjectName]*State{}, map[manifest.ID]int{}
		}
		// After a restore of the member, what seems newer than the list is gone.
		restored := newer(s.version, version)
		for name, state := range s.states {
			if restored || listed[name] == nil && !newer(state.ResourceVersion, version) {
				events = append(events, s.put(name, state, true)...)
			}
		}
		for name, state := range listed {
			events = append(events, s.put(name, state, false)...)
		}
		s.version, s.failed = version, false
		return events
	})
	return nil
}
