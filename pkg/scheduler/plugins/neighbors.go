package plugins

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// placementAffinity admits the clusters that a matching placement has picked.
func placementAffinity(policy *placement.Policy) (framework.Rule, error) {
	if policy.Affinity == nil || policy.Affinity.PlacementAffinity == nil {
		return framework.Rule{}, nil
	}
	seeks, err := compileSelector(&policy.Affinity.PlacementAffinity.LabelSelector, field.NewPath("affinity", "placementAffinity", "labelSelector"))
	if err != nil {
		return framework.Rule{}, err
	}
	alone := refuse(fmt.Sprintf("no placement that matches the placement affinity %q has picked it", seeks))
	return framework.Rule{
		Filter: func(_ *framework.Fleet, req framework.Request) framework.Judge {
			taken := pickedBy(req.Neighbors, func(n framework.Neighbor) bool { return seeks.Matches(labels.Set(n.Labels)) })
			first := len(taken) == 0 && goesFirst(framework.Neighbor{Labels: req.Labels, Affinity: policy.Affinity}, req.Neighbors)
			return func(c framework.Candidate, detail framework.Detail) framework.Verdict {
				by, ok := taken[c.Name]
				switch {
				case !ok && !first:
					return alone
				case detail != framework.Full:
					return framework.Verdict{}
				case first:
					return framework.Verdict{Reason: "the placement is the first of its group, and may go anywhere"}
				}
				return framework.Verdict{Reason: fmt.Sprintf("the placement %q has picked it", by)}
			}
		},
		Impact: ignoresClusters,
	}, nil
}

// goesFirst reports whether self is in a ring of placements that wait for each
// other, none of which has a cluster. A placement that seeks itself is a ring of one.
func goesFirst(self framework.Neighbor, neighbors []framework.Neighbor) bool {
	all := []framework.Neighbor{self}
	for _, n := range neighbors {
		if n.Affinity != nil && n.Affinity.PlacementAffinity != nil {
			all = append(all, n)
		}
	}
	seeks := make([]labels.Selector, len(all))
	for i, n := range all {
		seeks[i] = n.Seeks()
	}
	waitsFor := func(i, j int) bool { return seeks[i].Matches(labels.Set(all[j].Labels)) }
	awaited := reachable(len(all), waitsFor)
	if !awaited[0] {
		return false
	}
	waiting := reachable(len(all), func(i, j int) bool { return waitsFor(j, i) })
	for i, n := range all {
		if awaited[i] && waiting[i] && len(n.Clusters) > 0 {
			return false
		}
	}
	return true
}

// reachable marks the nodes that one or more edges lead to from node 0.
func reachable(nodes int, edge func(from, to int) bool) []bool {
	seen := make([]bool, nodes)
	for todo := []int{0}; len(todo) > 0; todo = todo[1:] {
		for to := range seen {
			if !seen[to] && edge(todo[0], to) {
				seen[to], todo = true, append(todo, to)
			}
		}
	}
	return seen
}

// placementAntiAffinity refuses the clusters of the placements that this one avoids, or that avoid it.
func placementAntiAffinity(policy *placement.Policy) (framework.Rule, error) {
	avoids := labels.Nothing()
	if policy.Affinity != nil && policy.Affinity.PlacementAntiAffinity != nil {
		var err error
		avoids, err = compileSelector(&policy.Affinity.PlacementAntiAffinity.LabelSelector, field.NewPath("affinity", "placementAntiAffinity", "labelSelector"))
		if err != nil {
			return framework.Rule{}, err
		}
	}
	return framework.Rule{
		Filter: func(_ *framework.Fleet, req framework.Request) framework.Judge {
			taken := pickedBy(req.Neighbors, func(n framework.Neighbor) bool {
				return avoids.Matches(labels.Set(n.Labels)) || n.Avoids().Matches(labels.Set(req.Labels))
			})
			if len(taken) == 0 {
				return nil
			}
			return func(c framework.Candidate, detail framework.Detail) framework.Verdict {
				by, ok := taken[c.Name]
				if !ok || detail == framework.Quiet {
					return framework.Verdict{Refused: ok}
				}
				return refuse(fmt.Sprintf("the placement %q has picked it, and anti-affinity keeps the two apart", by))
			}
		},
		Impact: ignoresClusters,
	}, nil
}

// pickedBy maps each cluster of the matching neighbors to the first of them by name that has it.
func pickedBy(neighbors []framework.Neighbor, matches func(framework.Neighbor) bool) map[string]string {
	taken := map[string]string{}
	for _, n := range neighbors {
		if len(n.Clusters) == 0 || !matches(n) {
			continue
		}
		for cluster := range n.Clusters {
			if by, ok := taken[cluster]; !ok || n.Name < by {
				taken[cluster] = n.Name
			}
		}
	}
	return taken
}

func ignoresClusters(_, _ *framework.Cluster) framework.Impact { return framework.Unchanged }
