package plugins

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// required admits the clusters that match one of its terms.
type required []term

func clusterAffinity(policy *placement.Policy) placement.ClusterAffinity {
	if policy.Affinity == nil || policy.Affinity.ClusterAffinity == nil {
		return placement.ClusterAffinity{}
	}
	return *policy.Affinity.ClusterAffinity
}

func requiredAffinity(policy *placement.Policy) (framework.Rule, error) {
	selector := clusterAffinity(policy).Required
	if selector == nil || len(selector.ClusterSelectorTerms) == 0 {
		return framework.Rule{}, nil
	}
	path := field.NewPath("affinity", "clusterAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "clusterSelectorTerms")
	var terms required
	for i, spec := range selector.ClusterSelectorTerms {
		t, err := compileTerm(spec, path.Index(i))
		if err != nil {
			return framework.Rule{}, err
		}
		terms = append(terms, t)
	}
	return framework.Rule{Filter: always(terms.judge), Impact: terms.impact}, nil
}

// matches returns an error only if no term matches and one could not tell.
func (r required) matches(c framework.Candidate) (bool, error) {
	var failure error
	for i := range r {
		ok, err := r[i].matches(c)
		if ok {
			return true, nil
		}
		if failure == nil {
			failure = err
		}
	}
	return false, failure
}

func (r required) judge(c framework.Candidate, detail framework.Detail) framework.Verdict {
	ok, err := r.matches(c)
	// An incumbent is released for not matching, never because we cannot tell.
	v := framework.Verdict{Refused: !ok && (err == nil || !c.Incumbent)}
	var clauses []string
	switch {
	case detail == framework.Full:
		for i := range r {
			clauses = append(clauses, fmt.Sprintf("term %d %s", i+1, r[i].explain(c)))
		}
	case detail == framework.Quiet || ok:
		return v
	case err != nil:
		clauses = []string{"a required celSelector fails on it: " + stableText(err)}
	default:
		clauses = []string{"it does not match the required cluster affinity"}
		for i := range r {
			clauses = append(clauses, r[i].faults(c.Cluster)...)
		}
	}
	v.Reason = sentence(clauses)
	return v
}

func (r required) impact(before, after *framework.Cluster) framework.Impact {
	was := r.judge(detached(before), framework.Stable)
	is := r.judge(detached(after), framework.Stable)
	if was == is && is.Refused {
		return framework.StillRefused
	}
	return localUnless(was == is)
}
