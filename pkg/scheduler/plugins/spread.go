package plugins

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

const (
	// skewPenalty is the score of a cluster that breaks a ScheduleAnyway constraint.
	skewPenalty = -1000
	// unlabelled is the domain of the clusters that lack the topology key.
	unlabelled = -1
)

type constraint struct {
	key     string
	maxSkew int
	hard    bool
}

// topologySpread evens out the picks over the values of cluster labels.
func topologySpread(policy *placement.Policy) (framework.Rule, error) {
	var constraints []constraint
	for i, c := range policy.TopologySpreadConstraints {
		maxSkew := ptr.Deref(c.MaxSkew, 1)
		if maxSkew < 1 {
			return framework.Rule{}, field.Invalid(field.NewPath("topologySpreadConstraints").Index(i).Child("maxSkew"), maxSkew, "must be at least 1")
		}
		constraints = append(constraints, constraint{c.TopologyKey, int(maxSkew), c.WhenUnsatisfiable != placement.ScheduleAnyway})
	}
	if len(constraints) == 0 {
		return framework.Rule{}, nil
	}
	return framework.Rule{
		Balance: func(fleet *framework.Fleet, _ framework.Request) []framework.Balancer {
			return newSpreads(constraints, fleet)
		},
		Impact: func(before, after *framework.Cluster) framework.Impact {
			for _, c := range constraints {
				was, had := before.Labels[c.key]
				if is, has := after.Labels[c.key]; is != was || has != had {
					return framework.Global
				}
			}
			return framework.Unchanged
		},
	}, nil
}

// spread counts the picks in the domains of one constraint. Every step takes constant time.
type spread struct {
	constraint
	domains  map[string]int32 // by value
	domainOf []int32          // by cluster
	values   []string         // by domain
	picks    []int            // by domain
	// domainsWith says how many domains have each number of picks; lo and hi are its occupied ends.
	domainsWith []int
	lo, hi      int
}

// newSpreads takes the domains from all clusters, usable or not. It visits each
// cluster once, as fetching its labels from memory is most of the work.
func newSpreads(constraints []constraint, fleet *framework.Fleet) []framework.Balancer {
	spreads, balancers := make([]spread, len(constraints)), make([]framework.Balancer, len(constraints))
	for i, c := range constraints {
		spreads[i] = spread{constraint: c, domains: map[string]int32{}, domainOf: make([]int32, len(fleet.Clusters())), domainsWith: []int{0}}
		balancers[i] = &spreads[i]
	}
	for index, cluster := range fleet.Clusters() {
		for i := range spreads {
			spreads[i].domainOf[index] = spreads[i].register(cluster)
		}
	}
	return balancers
}

// register returns a cluster's domain, which it adds if it is new.
func (s *spread) register(c *framework.Cluster) int32 {
	value, labelled := c.LabelSet().Lookup(s.key)
	if !labelled {
		return unlabelled
	}
	domain, known := s.domains[value]
	if !known {
		domain = int32(len(s.values))
		s.domains[value], s.values, s.picks = domain, append(s.values, value), append(s.picks, 0)
		s.domainsWith[0]++
	}
	return domain
}

func (s *spread) Domain(c framework.Candidate) int32 { return s.domainOf[c.Index] }

func (s *spread) Count(domain int32, delta int) {
	if domain == unlabelled {
		return
	}
	s.domainsWith[s.picks[domain]]--
	s.picks[domain] += delta
	n := s.picks[domain]
	if n == len(s.domainsWith) {
		s.domainsWith = append(s.domainsWith, 0)
	}
	s.domainsWith[n]++
	s.lo, s.hi = min(s.lo, n), max(s.hi, n)
	if s.domainsWith[s.lo] == 0 {
		s.lo++
	}
	if s.domainsWith[s.hi] == 0 {
		s.hi--
	}
}

func (s *spread) Judge(domain int32, detail framework.Detail) framework.Verdict {
	var v framework.Verdict
	if domain == unlabelled {
		if detail == framework.Full {
			v.Reason = fmt.Sprintf("it has no label %q", s.key)
		}
		return v
	}
	growth := 0
	switch n := s.picks[domain]; {
	case n == s.hi:
		growth = +1
	case n == s.lo && s.domainsWith[n] == 1:
		growth = -1
	}
	switch {
	case s.hi-s.lo+growth <= s.maxSkew:
		v.Score = int32(-growth)
	case s.hard:
		v.Refused = true
	default:
		v.Score = skewPenalty
	}
	if detail == framework.Full {
		v.Reason = fmt.Sprintf("%s=%s has %d of the picks, where domains have %d to %d and maxSkew is %d", s.key, s.values[domain], s.picks[domain], s.lo, s.hi, s.maxSkew)
	} else if detail == framework.Stable && v.Refused {
		v.Reason = fmt.Sprintf("with it the spread over %q would exceed maxSkew %d", s.key, s.maxSkew)
	}
	return v
}

func (s *spread) Release(domain int32) framework.Strain {
	s.Count(domain, -1)
	skew := s.hi - s.lo
	s.Count(domain, +1)
	switch {
	case skew <= s.maxSkew:
		return framework.Harmless
	case s.hard:
		return framework.BreaksRequirement
	}
	return framework.BreaksPreference
}
