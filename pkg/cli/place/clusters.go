package place

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	operators "k8s.io/apimachinery/pkg/selection"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/session"
)

// clusterFlags say where an add-on goes.
type clusterFlags struct {
	given           *pflag.FlagSet
	all             bool
	names, tolerate []string
	selector        string
	count           int32
}

func (f *clusterFlags) add(s *session.Session, cmd *cobra.Command) {
	f.given = cmd.Flags()
	f.given.BoolVar(&f.all, "all-clusters", false, "Pick every cluster")
	f.given.StringSliceVar(&f.names, "clusters", nil, "Pick these clusters")
	f.given.StringVarP(&f.selector, "selector", "l", "", "Pick the clusters with these labels, such as env=prod,region!=west")
	f.given.Int32Var(&f.count, "count", 0, "Pick only this many clusters")
	f.given.StringSliceVar(&f.tolerate, "tolerate", nil, "Pick clusters in spite of these taints, as KEY or KEY=VALUE")
	for _, other := range []string{"all-clusters", "selector", "count", "tolerate"} {
		cmd.MarkFlagsMutuallyExclusive("clusters", other)
	}
	cmd.MarkFlagsMutuallyExclusive("all-clusters", "selector")
	cmd.MarkFlagsMutuallyExclusive("all-clusters", "count")
	session.CompleteFlag(cmd, "clusters", s.CompleteClusters)
}

// policy is nil if no flag speaks of clusters.
func (f *clusterFlags) policy() (*placement.Policy, error) {
	picks := f.all || f.given.Changed("selector") || f.given.Changed("count")
	switch {
	case len(f.names) > 0:
		return &placement.Policy{PlacementType: placement.PickFixed, ClusterNames: f.names}, nil
	case f.given.Changed("clusters"), f.given.Changed("selector") && strings.TrimSpace(f.selector) == "":
		// An unset shell variable must not send an add-on everywhere.
		return nil, errors.New("--clusters and --selector cannot be empty; for every cluster, pass --all-clusters")
	case f.given.Changed("count") && f.count < 1:
		return nil, fmt.Errorf("--count is %d: give at least 1", f.count)
	case !picks && len(f.tolerate) > 0:
		return nil, errors.New("--tolerate needs --all-clusters, --selector or --count")
	case !picks:
		return nil, nil
	}
	policy := &placement.Policy{PlacementType: placement.PickAll}
	if f.count > 0 {
		policy.PlacementType, policy.NumberOfClusters = placement.PickN, &f.count
	}
	for _, taint := range f.tolerate {
		toleration := placement.Toleration{Key: taint, Operator: corev1.TolerationOpExists}
		if key, value, found := strings.Cut(taint, "="); found {
			toleration = placement.Toleration{Key: key, Operator: corev1.TolerationOpEqual, Value: value}
		}
		policy.Tolerations = append(policy.Tolerations, toleration)
	}
	if f.selector != "" {
		selector, err := parseSelector(f.selector)
		if err != nil {
			return nil, fmt.Errorf("--selector %q: %w", f.selector, err)
		}
		policy.Affinity = &placement.Affinity{ClusterAffinity: &placement.ClusterAffinity{
			Required: &placement.ClusterSelector{ClusterSelectorTerms: []placement.ClusterSelectorTerm{{LabelSelector: selector}}},
		}}
	}
	return policy, nil
}

// amend puts the policy of the flags into one that exists. Either may be nil.
func amend(policy, flags *placement.Policy) *placement.Policy {
	if policy == nil || flags == nil {
		return cmp.Or(policy, flags)
	}
	policy.PlacementType, policy.ClusterNames, policy.NumberOfClusters = flags.PlacementType, flags.ClusterNames, flags.NumberOfClusters
	for _, t := range flags.Tolerations {
		if !slices.Contains(policy.Tolerations, t) { // the hub lets none be removed
			policy.Tolerations = append(policy.Tolerations, t)
		}
	}
	if flags.Affinity != nil {
		policy.Affinity = cmp.Or(policy.Affinity, flags.Affinity)
		policy.Affinity.ClusterAffinity = cmp.Or(policy.Affinity.ClusterAffinity, flags.Affinity.ClusterAffinity)
		policy.Affinity.ClusterAffinity.Required = flags.Affinity.ClusterAffinity.Required
	} else if policy.Affinity != nil && policy.Affinity.ClusterAffinity != nil {
		policy.Affinity.ClusterAffinity.Required = nil
	}
	return policy
}

// parseSelector also takes !=, which metav1.ParseToLabelSelector does not.
func parseSelector(text string) (*metav1.LabelSelector, error) {
	requirements, err := labels.ParseToRequirements(text)
	selector := &metav1.LabelSelector{}
	for _, r := range requirements {
		operator, known := map[operators.Operator]metav1.LabelSelectorOperator{
			operators.Equals: metav1.LabelSelectorOpIn, operators.DoubleEquals: metav1.LabelSelectorOpIn, operators.In: metav1.LabelSelectorOpIn,
			operators.NotEquals: metav1.LabelSelectorOpNotIn, operators.NotIn: metav1.LabelSelectorOpNotIn,
			operators.Exists: metav1.LabelSelectorOpExists, operators.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
		}[r.Operator()]
		if !known {
			return nil, errors.New("labels cannot be compared with < or >")
		}
		selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: r.Values().List()})
	}
	return selector, err
}
