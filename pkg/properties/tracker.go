package properties

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
)

// pageSize bounds how many whole objects are in memory at once.
const pageSize = 250

var (
	errNotListed = errors.New("not listed yet")
	seed         = maphash.MakeSeed()
)

// tracker keeps one small value for each object of a kind. An informer would keep
// a name and an object for each, and hold them all whole when it falls back to a list.
type tracker[T metav1.Object, V comparable] struct {
	source  cache.ListerWatcherWithContext
	extract func(T) V
	// changed is called after a list or a failure and, if eager, whenever a value changes.
	changed func()
	eager   bool
	// settled is closed when the first list has ended, well or badly.
	settled chan struct{}

	mu     sync.Mutex
	values map[uint64]V
	err    error
}

func newTracker[T metav1.Object, V comparable](source cache.ListerWatcherWithContext, extract func(T) V, changed func(), eager bool) *tracker[T, V] {
	return &tracker[T, V]{source: source, extract: extract, changed: changed, eager: eager, settled: make(chan struct{}), err: errNotListed}
}

// counts returns how many objects have each value, or why that is not known.
func (t *tracker[T, V]) counts() (map[V]int64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return nil, t.err
	}
	counts := map[V]int64{}
	for _, value := range t.values {
		counts[value]++
	}
	return counts, nil
}

func (t *tracker[T, V]) run(ctx context.Context) {
	settle := sync.OnceFunc(func() { close(t.settled) })
	delay := wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.5, Steps: 5, Cap: 20 * time.Second}.DelayWithReset(clock.RealClock{}, time.Minute)
	_ = delay.Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		values, version, err := t.list(ctx)
		t.mu.Lock()
		t.values, t.err = values, err
		t.mu.Unlock()
		settle()
		t.changed()
		for err == nil && ctx.Err() == nil {
			version, err = t.watch(ctx, version)
		}
		return false, nil
	})
}

func (t *tracker[T, V]) list(ctx context.Context) (values map[uint64]V, version string, err error) {
	values = map[uint64]V{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := t.source.ListWithContext(ctx, options)
		if err != nil {
			return nil, "", err
		}
		err = meta.EachListItem(page, func(obj runtime.Object) error {
			values[keyOf(obj.(T))] = t.extract(obj.(T))
			return nil
		})
		list := page.(metav1.ListInterface)
		if options.Continue = list.GetContinue(); err != nil || options.Continue == "" {
			return values, list.GetResourceVersion(), err
		}
	}
}

// watch follows one watch to its end, and returns the version to go on from.
func (t *tracker[T, V]) watch(ctx context.Context, version string) (string, error) {
	began := time.Now()
	w, err := t.source.WatchWithContext(ctx, metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true})
	if err != nil {
		return "", err
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		obj, ok := event.Object.(T)
		if !ok {
			return "", apierrors.FromObject(event.Object)
		}
		version = obj.GetResourceVersion()
		if event.Type != watch.Bookmark && t.record(obj, event.Type == watch.Deleted) && t.eager {
			t.changed()
		}
	}
	if time.Since(began) < time.Second {
		return "", errors.New("the watch ended at once")
	}
	return version, nil
}

func (t *tracker[T, V]) record(obj T, deleted bool) (changed bool) {
	key, value := keyOf(obj), t.extract(obj)
	t.mu.Lock()
	defer t.mu.Unlock()
	old, known := t.values[key]
	if deleted {
		delete(t.values, key)
		return known
	}
	t.values[key] = value
	return !known || old != value
}

func keyOf(obj metav1.Object) uint64 { return maphash.Comparable(seed, obj.GetUID()) }
