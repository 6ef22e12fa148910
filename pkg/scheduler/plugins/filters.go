package plugins

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// eligibility refuses clusters that could not take a workload now.
func eligibility(*placement.Policy) (framework.Rule, error) {
	return framework.Rule{
		Filter: func(_ *framework.Fleet, req framework.Request) framework.Judge {
			past := func(deadline time.Time) bool { return !deadline.IsZero() && req.Now.After(deadline) }
			return func(c framework.Candidate, _ framework.Detail) framework.Verdict {
				// An outage that happens to coincide with an edit must not cost an incumbent its workload.
				switch h := &c.Health; {
				case h.Leaving:
					return refuse("it is leaving the fleet")
				case !h.Reported:
					return refuse("its member agent has never reported")
				case !c.Incumbent && past(h.SilentAfter):
					return refuse("its member agent has stopped sending heartbeats")
				case !h.Joined:
					return refuse("its member agent has not joined")
				case !c.Incumbent && past(h.UnhealthyAfter):
					return refuse("its member agent does not report it healthy")
				}
				return framework.Verdict{}
			}
		},
		Impact: func(before, after *framework.Cluster) framework.Impact {
			return localUnless(before.Health == after.Health)
		},
	}, nil
}

// failover keeps PickN off the clusters that have failed, and off those that would be next.
func failover(policy *placement.Policy) (framework.Rule, error) {
	if policy.Failover == nil || policy.Type() != placement.PickN {
		return framework.Rule{}, nil
	}
	return framework.Rule{
		Filter: func(_ *framework.Fleet, req framework.Request) framework.Judge {
			return func(c framework.Candidate, _ framework.Detail) framework.Verdict {
				switch cause := req.Failure(c.Name); {
				case c.Incumbent: // if it is picked again, the next pass looks for its replacement
				case cause != "":
					return refuse("the placement has failed over from it (" + string(cause) + ")")
				case !c.Health.SilentAfter.IsZero() || !c.Health.UnhealthyAfter.IsZero():
					return refuse("it is silent or unhealthy, and the policy has failover")
				}
				return framework.Verdict{}
			}
		},
		Impact: func(before, after *framework.Cluster) framework.Impact {
			return localUnless(before.Health == after.Health)
		},
	}, nil
}

// namespaceAffinity keeps a ResourcePlacement off clusters that are known to lack its namespace.
func namespaceAffinity(*placement.Policy) (framework.Rule, error) {
	return framework.Rule{
		Filter: func(_ *framework.Fleet, req framework.Request) framework.Judge {
			if req.Namespace == "" {
				return nil
			}
			missing := refuse(fmt.Sprintf("it has no namespace %q", req.Namespace))
			return func(c framework.Candidate, _ framework.Detail) framework.Verdict {
				if c.Namespaces != nil && !c.Namespaces.Has(req.Namespace) {
					return missing
				}
				return framework.Verdict{}
			}
		},
		Impact: func(before, after *framework.Cluster) framework.Impact {
			return localUnless(before.SameNamespaces(after))
		},
	}, nil
}

// taints refuses clusters with a taint that the policy does not tolerate.
func taints(policy *placement.Policy) (framework.Rule, error) {
	untolerated := func(c *framework.Cluster) (cluster.Taint, bool) {
		for _, taint := range c.Taints {
			if !slices.ContainsFunc(policy.Tolerations, func(t placement.Toleration) bool { return tolerates(t, taint) }) {
				return taint, true
			}
		}
		return cluster.Taint{}, false
	}
	return framework.Rule{
		Filter: always(func(c framework.Candidate, detail framework.Detail) framework.Verdict {
			taint, found := untolerated(c.Cluster)
			if !found || detail == framework.Quiet {
				return framework.Verdict{Refused: found}
			}
			text := (&corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}).ToString()
			return refuse("its taint " + text + " is not tolerated")
		}),
		Impact: func(before, after *framework.Cluster) framework.Impact {
			was, refused := untolerated(before)
			is, refuses := untolerated(after)
			return localUnless(was == is && refused == refuses)
		},
	}, nil
}

func tolerates(t placement.Toleration, taint cluster.Taint) bool {
	switch {
	case t.Effect != "" && t.Effect != taint.Effect:
		return false
	case t.Operator == corev1.TolerationOpExists:
		return t.Key == "" || t.Key == taint.Key
	}
	return t.Key == taint.Key && t.Value == taint.Value
}
