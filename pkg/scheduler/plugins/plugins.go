// Package plugins holds the built-in scheduling plugins.
package plugins

import "flotilla.dev/flotilla/pkg/scheduler/framework"

// Default returns the profile that the hub schedules with.
func Default() framework.Profile {
	return framework.Profile{
		{Name: "RequiredAffinity", Compile: requiredAffinity},
		{Name: "Eligibility", Compile: eligibility, JudgesFixed: true},
		{Name: "Failover", Compile: failover},
		{Name: "NamespaceAffinity", Compile: namespaceAffinity},
		{Name: "Taints", Compile: taints},
		{Name: "PlacementAffinity", Compile: placementAffinity},
		{Name: "PlacementAntiAffinity", Compile: placementAntiAffinity},
		{Name: "PreferredAffinity", Compile: preferredAffinity},
		{Name: "TopologySpread", Compile: topologySpread},
	}
}

func refuse(reason string) framework.Verdict {
	return framework.Verdict{Refused: true, Reason: reason}
}

// always is the precompute step of a judge that needs none.
func always(judge framework.Judge) func(*framework.Fleet, framework.Request) framework.Judge {
	return func(*framework.Fleet, framework.Request) framework.Judge { return judge }
}

// detached is a cluster outside any pass. As an incumbent, it is refused only if every pass would refuse it.
func detached(c *framework.Cluster) framework.Candidate {
	return framework.Candidate{Cluster: c, Index: -1, Incumbent: true}
}

func localUnless(same bool) framework.Impact {
	if same {
		return framework.Unchanged
	}
	return framework.Local
}
