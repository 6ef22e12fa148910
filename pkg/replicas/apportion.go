package replicas

import (
	"container/heap"
)

// claim is one cluster's claim to replicas.
type claim struct {
	weight, got uint64
	// lot breaks ties.
	lot uint64
}

// apportion divides a total by the Sainte-Laguë method, under which a larger total never
// lowers a share. It reports false, and gives nothing, if every weight is zero.
func apportion(total int32, claims []*claim) bool {
	var weights uint64
	for _, c := range claims {
		c.got, weights = 0, weights+c.weight
	}
	if weights == 0 {
		return false
	}
	// No share falls below its quota of a slightly smaller total, so only a few are left to hand out one by one.
	left, certain := uint64(total), uint64(max(int(total)-len(claims), 0))
	for _, c := range claims {
		c.got = c.weight * certain / weights
		left -= c.got
	}
	queue := claimQueue(claims)
	for heap.Init(&queue); left > 0; left-- {
		queue[0].got++
		heap.Fix(&queue, 0)
	}
	return true
}

// claimQueue has the highest quotient weight/(2*got+1) first.
type claimQueue []*claim

func (q claimQueue) Less(i, j int) bool {
	a, b := q[i].weight*(2*q[j].got+1), q[j].weight*(2*q[i].got+1)
	return a > b || a == b && q[i].lot < q[j].lot
}

func (q claimQueue) Len() int      { return len(q) }
func (q claimQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }

// The queue never changes its length.
func (claimQueue) Push(any) {}
func (claimQueue) Pop() any { return nil }
