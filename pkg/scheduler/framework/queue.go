package framework

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
)

// rank orders candidates as one integer, the greatest first: by affinity
// score, then incumbency, then index in the fleet, which is by name.
type rank int64

func rankOf(score int32, incumbent bool, index int) rank {
	return rank(score)<<32 | rank(bit(incumbent))<<31 | rank(index)
}

func (r rank) score() int32 { return int32(r >> 32) }
func (r rank) index() int   { return int(r & math.MaxInt32) }

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// queue hands out candidates, the best first, while their topology scores change.
//
// Candidates that share all their domains form a group, and never change order
// among themselves. A round judges each domain once, then walks the groups by the
// rank of their heads until one has the highest topology score that any could.
type queue struct {
	balancers []step[Balancer]
	domains   []map[int32]*domain // by balancer
	ordered   [][]*domain         // the same, to loop over
	groups    []*group
	root      *group
	added     []entry
}

// domain holds a balancer's verdict for the current round.
type domain struct {
	id      int32
	groups  int // that have candidates left
	refused bool
	score   int32
}

// group is a node of the trie that leads from a candidate's domains to its peers.
type group struct {
	domains  []*domain
	children map[int32]*group
	size     int
	ranks    rankHeap
}

type entry struct {
	rank  rank
	group *group
}

func newQueue(balancers []step[Balancer], capacity int) *queue {
	q := &queue{balancers: balancers, root: &group{}, ordered: make([][]*domain, len(balancers)), added: make([]entry, 0, capacity)}
	for range balancers {
		q.domains = append(q.domains, map[int32]*domain{})
	}
	return q
}

func (q *queue) add(c Candidate, r rank) {
	g := q.root
	for i, b := range q.balancers {
		id := b.do.Domain(c)
		child := g.children[id]
		if child == nil {
			child = q.branch(g, i, id)
		}
		g = child
	}
	if g.size++; g.size == 1 {
		q.groups = append(q.groups, g)
	}
	q.added = append(q.added, entry{r, g})
}

func (q *queue) branch(parent *group, balancer int, id int32) *group {
	d := q.domains[balancer][id]
	if d == nil {
		d = &domain{id: id}
		q.domains[balancer][id], q.ordered[balancer] = d, append(q.ordered[balancer], d)
	}
	if parent.children == nil {
		parent.children = map[int32]*group{}
	}
	child := &group{domains: append(slices.Clip(parent.domains), d)}
	parent.children[id] = child
	return child
}

// seal ends the adding. It builds heaps and does not sort them, as few candidates are ever popped.
func (q *queue) seal() {
	free := make([]rank, len(q.added))
	for _, g := range q.groups {
		g.ranks, free = free[:0:g.size], free[g.size:]
	}
	for _, e := range q.added {
		e.group.ranks = append(e.group.ranks, e.rank)
	}
	for _, g := range q.groups {
		heap.Init(&g.ranks)
		for _, d := range g.domains {
			d.groups++
		}
	}
	slices.SortFunc(q.groups, byHead)
}

func byHead(a, b *group) int { return cmp.Compare(b.ranks[0], a.ranks[0]) }

// pop removes the best candidate that judge refuses in no domain, and returns it with the sum of its domains' scores.
func (q *queue) pop(judge func(Balancer, int32) Verdict) (r rank, score int32, ok bool) {
	ceiling, ok := q.judgeDomains(judge)
	if !ok {
		return 0, 0, false
	}
	best := -1
	for i, g := range q.groups {
		if s, admitted := g.score(); admitted && (best < 0 || s > score) {
			if best, score = i, s; score == ceiling {
				break
			}
		}
	}
	if best < 0 {
		return 0, 0, false
	}
	g := q.groups[best]
	r = g.ranks[0]
	heap.Pop(&g.ranks)
	q.groups = slices.Delete(q.groups, best, best+1)
	if len(g.ranks) > 0 {
		at, _ := slices.BinarySearchFunc(q.groups, g, byHead)
		q.groups = slices.Insert(q.groups, at, g)
	} else {
		for _, d := range g.domains {
			d.groups--
		}
	}
	return r, score, true
}

// judgeDomains returns the highest score that a group could have, if any could be admitted.
func (q *queue) judgeDomains(judge func(Balancer, int32) Verdict) (ceiling int32, ok bool) {
	for i, b := range q.balancers {
		highest := int32(math.MinInt32)
		for _, d := range q.ordered[i] {
			if d.groups == 0 {
				continue
			}
			v := judge(b.do, d.id)
			if d.refused, d.score = v.Refused, v.Score; !v.Refused {
				highest = max(highest, v.Score)
			}
		}
		if highest == math.MinInt32 {
			return 0, false
		}
		ceiling += highest
	}
	return ceiling, true
}

func (g *group) score() (score int32, admitted bool) {
	for _, d := range g.domains {
		if d.refused {
			return 0, false
		}
		score += d.score
	}
	return score, true
}

// rankHeap has the greatest rank first. Its Pop returns nothing, which would have to be boxed.
type rankHeap []rank

func (h rankHeap) Len() int           { return len(h) }
func (h rankHeap) Less(i, j int) bool { return h[i] > h[j] }
func (h rankHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *rankHeap) Push(r any)        { *h = append(*h, r.(rank)) }
func (h *rankHeap) Pop() any          { *h = (*h)[:len(*h)-1]; return nil }
