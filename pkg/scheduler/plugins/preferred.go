package plugins

import (
	"fmt"
	"math"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// preferred scores a cluster by the terms that it matches.
type preferred []preference

type preference struct {
	term
	weight int32
	sorter *placement.PropertySorter
}

func preferredAffinity(policy *placement.Policy) (framework.Rule, error) {
	var terms preferred
	for i, spec := range clusterAffinity(policy).Preferred {
		path := field.NewPath("affinity", "clusterAffinity", "preferredDuringSchedulingIgnoredDuringExecution").Index(i).Child("preference")
		t, err := compileTerm(spec.Preference, path)
		if err != nil {
			return framework.Rule{}, err
		}
		sorter := spec.Preference.PropertySorter
		if sorter != nil {
			if err := checkSorter(sorter, path.Child("propertySorter")); err != nil {
				return framework.Rule{}, err
			}
		}
		terms = append(terms, preference{t, spec.Weight, sorter})
	}
	if len(terms) == 0 {
		return framework.Rule{}, nil
	}
	return framework.Rule{Score: terms.prepare, Impact: terms.impact}, nil
}

func checkSorter(sorter *placement.PropertySorter, path *field.Path) error {
	if sorter.SortOrder != placement.Ascending && sorter.SortOrder != placement.Descending {
		return field.NotSupported(path.Child("sortOrder"), sorter.SortOrder, []placement.SortOrder{placement.Ascending, placement.Descending})
	}
	return checkProperty(sorter.Name, path.Child("name"))
}

func (p preferred) prepare(fleet *framework.Fleet, _ framework.Request) framework.Judge {
	scales := make([]scale, len(p))
	for i := range p {
		if p[i].sorter != nil {
			scales[i] = newScale(fleet, p[i].sorter.Name)
		}
	}
	return func(c framework.Candidate, detail framework.Detail) framework.Verdict {
		var v framework.Verdict
		var clauses []string
		for i := range p {
			ok, err := p[i].matches(c)
			var points int32
			if ok || err != nil {
				points = p[i].worth(scales[i], c.Index)
			}
			if err != nil {
				// An incumbent gets the better of the two answers, so that the failure cannot unseat it.
				v.Refused, points = !c.Incumbent, max(points, 0)
			}
			v.Score += points
			switch detail {
			case framework.Stable:
				clauses = append(clauses, p[i].notes(c.Cluster, err)...)
			case framework.Full:
				clauses = append(clauses, fmt.Sprintf("term %d (%+d) %s", i+1, points, p[i].explain(c, scales[i])))
			}
		}
		if clauses != nil {
			v.Reason = sentence(clauses)
		}
		return v
	}
}

// worth is what the term adds to a cluster that matches it.
func (p *preference) worth(s scale, index int) int32 {
	if p.sorter == nil {
		return p.weight
	}
	value := s.values[index]
	if math.IsNaN(value) || s.lo == s.hi {
		return 0
	}
	share := (value - s.lo) / (s.hi - s.lo)
	if p.sorter.SortOrder == placement.Ascending {
		share = 1 - share
	}
	return int32(math.Round(share * float64(p.weight)))
}

// notes lists what is wrong with the cluster's data, given the error from matching it.
func (p *preference) notes(c *framework.Cluster, err error) []string {
	notes := p.faults(c)
	if err != nil {
		notes = append(notes, "a preferred celSelector fails on it: "+stableText(err))
	}
	if p.sorter != nil && malformed(c, p.sorter.Name) {
		notes = append(notes, notAQuantity(p.sorter.Name))
	}
	return notes
}

func (p *preference) explain(c framework.Candidate, s scale) string {
	text := p.term.explain(c)
	if p.sorter == nil {
		return text
	}
	text += fmt.Sprintf(", and %s is %s", p.sorter.Name, propertyText(c.Cluster, p.sorter.Name))
	if _, ok := c.Quantity(p.sorter.Name); ok {
		text += fmt.Sprintf(" in a range of %g to %g", s.lo, s.hi)
	}
	return text
}

func (p preferred) impact(before, after *framework.Cluster) framework.Impact {
	impact := framework.Unchanged
	for i := range p {
		if sorter := p[i].sorter; sorter != nil && before.Properties[sorter.Name] != after.Properties[sorter.Name] {
			return framework.Global
		}
		matched, failed := p[i].matches(detached(before))
		matches, fails := p[i].matches(detached(after))
		if matched != matches || sentence(p[i].notes(before, failed)) != sentence(p[i].notes(after, fails)) {
			impact = framework.Local
		}
	}
	return impact
}

// scale holds one property of all clusters, usable or not: NaN where it is missing.
type scale struct {
	values []float64
	lo, hi float64
}

func newScale(fleet *framework.Fleet, property string) scale {
	s := scale{values: make([]float64, len(fleet.Clusters())), lo: math.Inf(+1), hi: math.Inf(-1)}
	for i, c := range fleet.Clusters() {
		q, ok := c.Quantity(property)
		if !ok {
			s.values[i] = math.NaN()
			continue
		}
		value := q.AsApproximateFloat64()
		s.values[i], s.lo, s.hi = value, min(s.lo, value), max(s.hi, value)
	}
	return s
}
