package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

const (
	namespacesPath = "/api/v1/namespaces"
	placementsPath = "/apis/placement.kubernetes-fleet.io/v1beta1/clusterresourceplacements"
	runsPath       = "/apis/placement.kubernetes-fleet.io/v1beta1/clusterstagedupdateruns"
	membersPath    = "/apis/cluster.kubernetes-fleet.io/v1beta1/memberclusters"

	progressEvery = 10 * time.Second
)

// state is the little that is decoded of any watched object: the benchmark
// shares its processors with the fleet. It is zero for one that does not exist.
type state struct {
	Metadata struct {
		Name, UID  string
		Generation int64
	}
	Status struct {
		ObservedResourceIndex string
		Conditions            []struct {
			Type, Status, Reason string
			ObservedGeneration   int64
		}
		PlacementStatuses []struct{ DiffedPlacements, DriftedPlacements []struct{ Kind string } }
		// Summary is Flotilla's own, and exact where the list of clusters is cut.
		Summary struct {
			Picked, Ready, Failed int
			Reason                string
		}
		Workloads []struct{ Ready int }
		Failovers []struct{}
	}
}

func gone(s state) bool { return s.Metadata.UID == "" }

// is holds for an object whose condition is True at its current generation.
func is(condition string) func(state) bool {
	return func(s state) bool {
		for _, c := range s.Status.Conditions {
			if c.Type == condition {
				return c.Status == "True" && c.ObservedGeneration == s.Metadata.Generation
			}
		}
		return false
	}
}

// tracker follows the objects of one kind that a label selector matches.
type tracker struct {
	bench *bench
	stop  context.CancelFunc

	mu      sync.Mutex
	objects map[string]state
	// changed is closed and replaced at each change.
	changed chan struct{}
}

// follow returns once the objects are listed.
func (b *bench) follow(s *site, path, selector string) *tracker {
	ctx, stop := context.WithCancel(b.ctx)
	t, fail := &tracker{bench: b, stop: stop, changed: make(chan struct{})}, b.fail
	request := func() *rest.Request { return s.get(path).Param("labelSelector", selector) }
	list := func() (resourceVersion string) {
		var page struct {
			Metadata struct{ ResourceVersion string }
			Items    []state
		}
		body, err := request().DoRaw(ctx)
		if err == nil {
			err = json.Unmarshal(body, &page)
		}
		if err != nil {
			if ctx.Err() == nil {
				fail(fmt.Errorf("listing %s: %w", path, err))
			}
			return ""
		}
		t.change(func() {
			t.objects = map[string]state{}
			for _, item := range page.Items {
				t.objects[item.Metadata.Name] = item
			}
		})
		return page.Metadata.ResourceVersion
	}
	go func(from string) {
		for ; ctx.Err() == nil; from = list() {
			if err := t.watch(ctx, request().Param("watch", "true").Param("resourceVersion", from)); err != nil && ctx.Err() == nil {
				fail(fmt.Errorf("watching %s: %w", path, err))
			}
		}
	}(list())
	return t
}

// watch returns nil once a watch that was accepted breaks off.
func (t *tracker) watch(ctx context.Context, request *rest.Request) error {
	body, err := request.Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object state
		}
		if broken := decoder.Decode(&event) != nil; broken || event.Type == "ERROR" {
			return nil
		}
		t.change(func() {
			if t.objects[event.Object.Metadata.Name] = event.Object; event.Type == "DELETED" {
				delete(t.objects, event.Object.Metadata.Name)
			}
		})
	}
}

func (t *tracker) change(edit func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit()
	close(t.changed)
	t.changed = make(chan struct{})
}

func (t *tracker) look(name string) (state, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.objects[name], t.changed
}

func (t *tracker) state(name string) state {
	s, _ := t.look(name)
	return s
}

func (t *tracker) names() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.objects))
}

func (t *tracker) await(what, name string, holds func(state) bool) {
	b := t.bench
	for deadline := time.After(b.patience); b.ok(); {
		s, changed := t.look(name)
		if holds(s) {
			return
		}
		select {
		case <-changed:
		case <-b.ctx.Done():
		case <-deadline:
			b.fail(fmt.Errorf("%s is not %s after the --patience of %s; its conditions are %v", name, what, b.patience, s.Status.Conditions))
		}
	}
}

func (t *tracker) awaitAll(what string, names []string, holds func(state) bool) {
	defer t.showProgress(what, names, holds)()
	for _, name := range names {
		t.await(what, name, holds)
	}
}

func (t *tracker) showProgress(what string, names []string, holds func(state) bool) (stop func()) {
	return t.bench.showProgress(what, len(names), func() int {
		return len(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !holds(t.state(name)) }))
	})
}

// showProgress also ends the run if a process of the fleet has died.
func (b *bench) showProgress(what string, total int, done func() int) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(progressEvery):
				b.logf("%d of %d are %s", done(), total, what)
				b.checkAlive()
			}
		}
	})
	return func() { close(stopped); running.Wait() }
}

// poll is for what cannot be watched.
func (b *bench) poll(what string, total int, done func() int) {
	defer b.showProgress(what, total, done)()
	for start := time.Now(); b.ok() && done() < total; b.sleep(500 * time.Millisecond) {
		if time.Since(start) > b.patience {
			b.fail(fmt.Errorf("%d of %d are %s after the --patience of %s", done(), total, what, b.patience))
		}
	}
}
