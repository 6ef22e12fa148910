package replicas

import (
	"cmp"
	"slices"
)

// move takes the counts towards the targets. A change of the total takes effect at once. Otherwise
// a cluster gives up a replica only when another is available in its place, and all together
// run at most surge more than the total. Those on a failed cluster do not count.
func move(parts []*part, total, totalBefore int32, surge int64) {
	var given, running, lacking int64
	for _, p := range parts {
		if p.Count = p.old.Count; p.Holds {
			running += int64(p.Count)
		}
		given += int64(p.old.Target)
		lacking += int64(max(p.Target-p.ready, 0))
	}
	// The most useful first: those that run, and the more of their surplus is available the better.
	parts = slices.Clone(parts)
	slices.SortStableFunc(parts, func(a, b *part) int {
		return cmp.Or(cmp.Compare(b.serves(), a.serves()), cmp.Compare(b.ready-b.Target, a.ready-a.Target))
	})
	// The shares alone prove no scaling: they also add up to more when only some of a move was written.
	scaledDown := min(given, int64(totalBefore)) - int64(total)
	for _, p := range slices.Backward(parts) {
		p.Count -= take(&scaledDown, p.Count-p.Target)
	}

	room := int64(total) + surge - shrink(parts, lacking)
	unserved := min(running+int64(max(total-totalBefore, 0)), int64(total))
	for _, p := range parts {
		p.Count += take(&room, p.Target-p.Count)
		unserved -= int64(p.Count * p.serves())
	}
	cover(int32(max(unserved, 0)), parts)
}

// shrink keeps as much of the surplus as is lacking elsewhere, and returns how many replicas count against the surge.
func shrink(parts []*part, lacking int64) (counted int64) {
	// unproven is what is lacking beyond the surplus that is known to be available.
	replaced, unproven := lacking == 0, lacking
	for _, p := range parts {
		if p.Count > p.Target && p.Failed && !replaced {
			continue
		}
		kept := int32(min(int64(max(p.Count-p.Target, 0)*p.serves()), unproven))
		take(&unproven, min(kept, p.ready-p.Target))
		p.Count = min(p.Count, p.Target)
		// What is kept only for want of a report must not hold up the growth that would end the doubt.
		counted += int64(p.Count + take(&lacking, kept))
		p.Count += kept
	}
	return counted
}

// cover has the clusters that serve stand in for those that wait for content, when the total grows or a cluster fails.
func cover(n int32, parts []*part) {
	if n == 0 {
		return
	}
	servers := slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return p.serves() == 0 || p.lacks() })
	if !draw(n, servers, func(p *part) int32 { return p.Count }) {
		draw(n, servers, evenly)
	}
	for _, p := range servers {
		p.Count += int32(p.claim.got)
	}
}

// serves is 1 for a cluster on which a replica would run, and else 0.
func (p *part) serves() int32 {
	if p.Holds && !p.Failed {
		return 1
	}
	return 0
}

// take returns as much of wanted as the budget has.
func take(budget *int64, wanted int32) int32 {
	taken := max(min(*budget, int64(wanted)), 0)
	*budget -= taken
	return int32(taken)
}
