package progress

import (
	"cmp"
	"fmt"
	"slices"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/manifest"
)

// PrintWorkloads writes how many replicas are ready and wanted, in total and on each cluster or on only one.
func (r *Report) PrintWorkloads(out *text.Printer, only string, all bool) {
	if len(r.Workloads) == 0 {
		return
	}
	table := text.NewTable("WORKLOAD", "READY", "UNFIT", "READY/SHARE")
	workloads := slices.SortedStableFunc(slices.Values(r.Workloads), func(a, b placement.WorkloadStatus) int { return cmp.Compare(b.Desired-b.Ready, a.Desired-a.Ready) })
	for i, w := range workloads {
		if i == FewRows && !all {
			table.Row(fmt.Sprintf("and %d more", len(workloads)-i), "", "", text.Faint.Of("--all shows them."))
			break
		}
		var unfit string
		if w.Unfit > 0 {
			unfit = fmt.Sprint(w.Unfit)
		}
		table.Rows([]any{manifest.ID(w.WorkloadID), fmt.Sprintf("%d/%d", w.Ready, w.Desired), text.Bad.Of(unfit)}, shares(w, only, all))
	}
	out.Printf("\n")
	out.Table(table)
}

// shares has a line for the clusters that stand alike, those that lack the most first.
func shares(w placement.WorkloadStatus, only string, all bool) (lines []string) {
	unlisted := w.Desired
	clusters := slices.DeleteFunc(slices.Clone(w.Clusters), func(c placement.ClusterReplicas) bool {
		unlisted -= c.Desired
		return only != "" && c.ClusterName != only
	})
	slices.SortStableFunc(clusters, func(a, b placement.ClusterReplicas) int {
		gap := func(c placement.ClusterReplicas) int32 { return max(c.Desired-c.Ready, min(c.Ready-c.Desired, 1)) }
		return cmp.Compare(gap(b), gap(a))
	})
	groups, rest := text.Fold(clusters, FewRows/2, all, func(c placement.ClusterReplicas) placement.ClusterReplicas {
		if !all {
			c.ClusterName = ""
		}
		return c
	})
	for _, group := range groups {
		lines = append(lines, fmt.Sprintf("%d/%d on %s", group[0].Ready, group[0].Desired, text.Names(group, 3, func(c placement.ClusterReplicas) string { return c.ClusterName })))
	}
	if len(rest) > 0 {
		lines = append(lines, "and "+text.Count(len(rest), "other cluster")+"; --all shows them.")
	}
	if unlisted > 0 && (only == "" || len(lines) == 0) {
		lines = append(lines, fmt.Sprintf("%d on no cluster that the status lists", unlisted))
	} else if only != "" && len(lines) == 0 {
		lines = append(lines, "none on "+only)
	}
	return lines
}
