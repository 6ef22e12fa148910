// Package framework turns a placement's policy and a fleet into picks, through plugins.
//
// It does no I/O, and the same input gives the same result in whatever order it comes.
// A Profile is compiled once for each policy into a Scheduler, which is safe for
// concurrent use. Package plugins has the default profile.
package framework

import "flotilla.dev/flotilla/apis/placement"

// Profile is a list of plugins. The first that refuses a cluster gives the reason.
type Profile []Plugin

// Plugin is one concern of scheduling.
type Plugin struct {
	Name string
	// JudgesFixed makes the plugin's filter apply to the clusters that PickFixed names.
	JudgesFixed bool
	// Compile reads a policy, which is never nil. Its error is shown to the policy's author.
	Compile func(*placement.Policy) (Rule, error)
}

// Rule is a plugin compiled for one policy. Every field is optional.
//
// Filter, Score and Balance are called at most once in a pass, and are the
// place to precompute. They return nil if they have nothing to say in that pass.
// Passes may run at the same time, so only what they return may hold state.
type Rule struct {
	// Filter refuses clusters.
	Filter func(*Fleet, Request) Judge
	// Score adds to the affinity score of the clusters that pass the filters
	// of a PickN policy. It may refuse a cluster that it cannot score.
	Score func(*Fleet, Request) Judge
	// Balance judges the clusters of a PickN policy by what is picked so far.
	Balance func(*Fleet, Request) []Balancer
	// Impact says what a change of one cluster means to the rule.
	// Without it, every change is taken to be Global.
	Impact func(before, after *Cluster) Impact
}

// Judge gives a verdict on one cluster. It must depend on nothing but its pass and its arguments.
type Judge func(Candidate, Detail) Verdict

// Candidate is a cluster that could be picked.
type Candidate struct {
	*Cluster
	// Index is its position in Fleet.Clusters.
	Index int
	// Incumbent is whether the placement is on it already, so that a refusal would move workloads.
	Incumbent bool
}

// Verdict is a plugin's opinion of a cluster. The zero value passes it and adds nothing.
type Verdict struct {
	Refused bool
	Score   int32
	// Reason is a clause about the cluster, such as "it is leaving the fleet".
	Reason string
}

// Detail is how much a verdict's Reason should say.
type Detail int

const (
	// Quiet means that nobody reads the reason, so none need be built.
	Quiet Detail = iota
	// Stable is for status: the cause of a refusal, or a fault in the cluster's data.
	// It holds no ages or live values, because a reason that differs is a write.
	Stable
	// Full is for Explain, and may say anything.
	Full
)

// Balancer sorts clusters into domains, and judges a domain by the picks so far.
// A round therefore costs one verdict for each domain, not for each cluster.
type Balancer interface {
	// Domain returns the same number for clusters that are judged alike.
	Domain(Candidate) int32
	// Count records that a domain gained (+1) or lost (-1) a pick.
	Count(domain int32, delta int)
	// Judge judges one more pick in a domain. Its score adds to the topology score.
	Judge(domain int32, detail Detail) Verdict
	// Release judges one pick fewer in a domain that has one.
	Release(domain int32) Strain
}

// Strain is the harm that a release would do. Scaling down takes the least.
type Strain int

// The strains, from least to most.
const (
	Harmless Strain = iota
	BreaksPreference
	BreaksRequirement
)

// Impact is what a change of one cluster means to a rule.
type Impact int

const (
	// Unchanged means that every verdict stays, with its Stable reason.
	Unchanged Impact = iota
	// StillRefused is Unchanged, where the rule's filter refuses the cluster
	// in every pass. The cluster's verdicts from later plugins do not matter then.
	StillRefused
	// Local means that the verdict on this cluster may differ.
	Local
	// Global means that the verdicts on other clusters may differ too.
	Global
)
