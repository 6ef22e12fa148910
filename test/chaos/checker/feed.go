package checker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
)

const patience = time.Minute

// feed brings one etcd's writes to the checker.
type feed struct {
	cluster, url string
	client       *clientv3.Client
	ids          map[string]ID // by key
	revision     atomic.Int64
	ended        chan struct{}
}

// Start follows the etcd of each cluster, given by name and URL.
func Start(etcds map[string]string) (*Checker, error) {
	c := newChecker(slices.Collect(maps.Keys(etcds)))
	c.feeds = map[string]*feed{}
	for cluster, url := range etcds {
		c.feeds[cluster] = &feed{cluster: cluster, url: url}
	}
	for _, cluster := range append(c.members(), Hub) {
		if err := c.follow(c.feeds[cluster]); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Close stops following.
func (c *Checker) Close() {
	for _, cluster := range append([]string{Hub}, c.members()...) {
		c.feeds[cluster].close()
	}
}

// Restore calls restore, which must take the hub back in time and leave its etcd running.
// The hub's API server must have stopped, or the checker would miss its last writes.
// No other method that reads the clusters may be called meanwhile.
func (c *Checker) Restore(restore func() error) error {
	if err := c.catchUp(); err != nil {
		return err
	}
	c.feeds[Hub].close()
	c.rewind()
	return errors.Join(restore(), c.follow(c.feeds[Hub]))
}

// Violations lists every breach of an invariant so far.
func (c *Checker) Violations() ([]string, error) {
	err := c.catchUp()
	return c.verdict(), err
}

// Unsettled lists what keeps the fleet from being as the hub now says.
func (c *Checker) Unsettled() ([]string, error) {
	err := c.catchUp()
	return c.differences(), err
}

func (c *Checker) catchUp() error {
	for _, cluster := range append([]string{Hub}, c.members()...) {
		f := c.feeds[cluster]
		latest, err := f.latest()
		if err == nil {
			err = wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, patience, true, func(context.Context) (bool, error) {
				return f.revision.Load() >= latest, nil
			})
		}
		if err != nil {
			return fmt.Errorf("catching up with %s: %w", cluster, err)
		}
	}
	return nil
}

func (f *feed) latest() (int64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	answer, err := f.client.Get(ctx, "/")
	if err != nil {
		return 0, err
	}
	return answer.Header.Revision, nil
}

func (f *feed) close() {
	_ = f.client.Close() // It reports that it has cancelled the watch.
	<-f.ended
}

func (c *Checker) follow(f *feed) (err error) {
	if f.client, err = clientv3.NewFromURL(f.url); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	all, err := f.client.Get(ctx, "", clientv3.WithPrefix())
	if err != nil {
		return fmt.Errorf("reading %s: %w", f.cluster, err)
	}
	f.ids, f.ended = map[string]ID{}, make(chan struct{})
	for _, kv := range all.Kvs {
		c.take(f, string(kv.Key), kv.Value, kv.ModRevision)
	}
	f.revision.Store(all.Header.Revision)
	go func() {
		defer close(f.ended)
		// A watch that fails leaves the revision behind, which catchUp reports.
		for batch := range f.client.Watch(f.client.Ctx(), "", clientv3.WithPrefix(), clientv3.WithRev(all.Header.Revision+1)) {
			for _, e := range batch.Events {
				c.take(f, string(e.Kv.Key), e.Kv.Value, e.Kv.ModRevision)
				f.revision.Store(e.Kv.ModRevision)
			}
		}
	}()
	return nil
}

func (c *Checker) take(f *feed, key string, value []byte, revision int64) {
	w := write{cluster: f.cluster, revision: revision, id: f.ids[key], object: decode(value), stored: value}
	if w.object != nil {
		w.id = idOf(w.object)
		f.ids[key] = w.id
	}
	if f.cluster == Hub && (w.id.Kind == bindingKind || isPlacement(w.id)) {
		w.members = map[string]int64{}
		for name, member := range c.feeds {
			if name != Hub {
				// After a failure it is 0, by which the member had nothing.
				w.members[name], _ = member.latest()
			}
		}
	}
	c.observe(w)
}

// decode returns nil for a deletion, and for the few values that are no objects.
func decode(value []byte) object {
	o := &unstructured.Unstructured{}
	if bytes.HasPrefix(value, []byte("{")) && o.UnmarshalJSON(value) == nil {
		return o
	}
	decoded, kind, err := scheme.Codecs.UniversalDeserializer().Decode(value, nil, nil)
	if err != nil {
		return nil
	}
	if o.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(decoded); err != nil {
		return nil
	}
	o.SetGroupVersionKind(*kind)
	return o
}
