package membercluster

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
)

const (
	missedBeats  = 3
	minSilence   = 10 * time.Second
	refreshEvery = 3 * time.Minute
	readTimeout  = 3 * time.Second
)

// contact is the hub's verdict on a member's heartbeats.
type contact struct {
	// last is zero until the agent has been heard.
	last   time.Time
	silent bool
}

// heartbeats knows when the hub saw each member's Lease change. The time in the
// Lease is the member's, and serves only to tell one beat from the next.
type heartbeats struct {
	live client.Reader

	mu      sync.Mutex
	members map[string]*pulse
	// deafAt is when the API server last failed to answer. Silence before that is not the members' doing.
	deafAt time.Time
}

type pulse struct {
	contact
	stamp   time.Time
	stamped bool
	// limit is the silence allowed, and since is when it began to apply.
	limit time.Duration
	since time.Time
	// published is the heartbeat time in the MemberCluster's status.
	published time.Time
}

func newHeartbeats(live client.Reader) *heartbeats {
	return &heartbeats{live: live, members: map[string]*pulse{}}
}

func (h *heartbeats) pulseOf(name string) *pulse {
	if h.members[name] == nil {
		h.members[name] = &pulse{}
	}
	return h.members[name]
}

func (h *heartbeats) forget(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.members, name)
}

// note takes in a Lease, and reports whether the member's status is due to change.
// The first sight of a Lease is no beat: it may be years old.
func (h *heartbeats) note(lease *coordinationv1.Lease, now time.Time) bool {
	var stamp time.Time
	if lease.Spec.RenewTime != nil {
		stamp = lease.Spec.RenewTime.Time
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.pulseOf(lease.Name)
	beat := p.stamped && !stamp.IsZero() && !stamp.Equal(p.stamp)
	p.stamp, p.stamped = stamp, true
	if !beat {
		return false
	}
	due := p.silent || now.Sub(p.published) >= refreshEvery
	p.contact = contact{last: now}
	return due
}

// judge says whether the member is heard. An agent's first report counts as its first beat.
func (h *heartbeats) judge(ctx context.Context, member *cluster.MemberCluster, reported bool, now time.Time) contact {
	h.mu.Lock()
	p := h.pulseOf(member.Name)
	p.follow(member, reported, now)
	verdict, overdue := p.contact, h.quietFor(p, now) >= p.limit
	h.mu.Unlock()
	if !overdue {
		return verdict
	}

	// It may be the watch that is silent.
	lease := h.read(ctx, member.Name, now)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.quietFor(p, now) >= p.limit {
		p.silent = true
		// Of a beat before this process began, only the API server has the time.
		for _, entry := range lease.ManagedFields {
			if at := entry.Time; at != nil && at.After(p.last) && at.Time.Before(p.since) {
				p.last = at.Time
			}
		}
	}
	return p.contact
}

// follow takes up what the status already says, and starts a grace period whenever
// the limit is new: after a start of the hub agent, or an edit of the period.
func (p *pulse) follow(member *cluster.MemberCluster, reported bool, now time.Time) {
	if limit := max(missedBeats*time.Duration(member.Spec.HeartbeatPeriodSeconds)*time.Second, minSilence); limit != p.limit {
		p.limit, p.since = limit, now
	}
	p.published = time.Time{}
	if agent := member.Status.Agent(); agent != nil {
		p.published = agent.LastReceivedHeartbeat.Time
	}
	switch {
	case !p.last.IsZero():
	case !p.published.IsZero():
		p.contact = contact{last: p.published, silent: isSilent(&member.Status)}
	case reported:
		p.last = now
	}
}

// quietFor is how long the hub has listened in vain to a member that counts as heard.
func (h *heartbeats) quietFor(p *pulse, now time.Time) time.Duration {
	if p.silent || p.last.IsZero() || p.limit == 0 {
		return -1
	}
	return min(now.Sub(p.last), now.Sub(p.since), now.Sub(h.deafAt))
}

// read fetches a Lease past the cache, and learns from it, or from the failure.
func (h *heartbeats) read(ctx context.Context, name string, now time.Time) *coordinationv1.Lease {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	lease := &coordinationv1.Lease{}
	if err := h.live.Get(ctx, keyOf(name), lease); err == nil {
		h.note(lease, now)
	} else if client.IgnoreNotFound(err) != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.deafAt = now
	}
	return lease
}

func (h *heartbeats) watchDeadlines(ctx context.Context, wake func(name string)) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, name := range h.sweep(ctx, time.Now()) {
			wake(name)
		}
	}, time.Second)
}

// sweep returns the members that are past their limit. While any is halfway there it
// reads one Lease, so that an outage of the API server is noticed even if it ends
// just before the limit.
func (h *heartbeats) sweep(ctx context.Context, now time.Time) (overdue []string) {
	var late string
	h.mu.Lock()
	for name, p := range h.members {
		if quiet := h.quietFor(p, now); quiet >= p.limit {
			overdue = append(overdue, name)
		} else if quiet >= p.limit/2 {
			late = name
		}
	}
	h.mu.Unlock()
	if late != "" {
		h.read(ctx, late, now)
	}
	return overdue
}
