package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/progress"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/manifest"
)

// Diff shows what members report to differ.
func Diff(s *session.Session) *cobra.Command {
	var only string
	var all bool
	cmd := view.OnPlacement(s, &cobra.Command{
		Use:   "diff PLACEMENT",
		Short: "Show how members' objects differ from the hub's",
		Long: `Show how members' objects differ from the hub's, as the members report it.

That is drift which the apply strategy leaves standing, and the differences of
objects that were only compared. Members never report the values of Secrets.
The exit code is 0 if no difference is reported, 1 if one is, and 2 after an error.`,
		Example: `  kubectl fleet diff shop
  kubectl fleet diff web -n team-a --cluster member-2`,
		Annotations: session.Compares,
	}, func(ctx context.Context, hub *view.Hub, p placement.Placement) error {
		r, err := progress.Load(ctx, hub, p)
		if err != nil {
			return err
		}
		if only != "" {
			r.Clusters = slices.DeleteFunc(r.Clusters, func(c progress.Cluster) bool { return c.Name != only })
			if len(r.Clusters) == 0 {
				return fmt.Errorf("the status of %s does not list a cluster %q", r, only)
			}
		}
		d := differencesIn(r)
		if err := s.Print(d, func() { d.print(s.Out, all) }); err != nil || len(d.Objects) == 0 {
			return err
		}
		return session.ErrDiffers
	})
	s.AddClusterFlag(cmd, &only, "Show only this cluster")
	addAllFlag(cmd, &all)
	s.AddOutputFlag(cmd)
	return cmd
}

type differences struct {
	Objects []difference `json:"objects"`
	// Unknown lists the clusters that have not compared the present revision.
	Unknown []string `json:"unknown,omitempty"`
	// Cut is true if the status had no room for all that was reported.
	Cut bool `json:"cut,omitempty"`

	compared int
}

// difference is one way in which an object differs, on any number of clusters.
type difference struct {
	placement.ResourceIdentifier
	// Drift is true if the object was changed after it was placed.
	Drift    bool                  `json:"drift"`
	Fields   []placement.FieldDiff `json:"fields"`
	Clusters []string              `json:"clusters"`
}

func differencesIn(r *progress.Report) *differences {
	d := &differences{Objects: []difference{}, Cut: r.Cut}
	var each []difference
	for _, c := range r.Clusters {
		for _, o := range c.DriftedPlacements {
			each = append(each, difference{o.ResourceIdentifier, true, o.ObservedDrifts, []string{c.Name}})
		}
		for _, o := range c.DiffedPlacements {
			each = append(each, difference{o.ResourceIdentifier, false, o.ObservedDiffs, []string{c.Name}})
		}
		if c.State.Done() || c.State == progress.Unavailable || len(c.DriftedPlacements)+len(c.DiffedPlacements) > 0 {
			d.compared++
		} else if !c.Released {
			d.Unknown = append(d.Unknown, c.Name)
		}
	}
	for _, alike := range text.Group(each, func(o difference) string {
		return fmt.Sprintf("%s %s %t %q", o.Group, manifest.IDOf(o.ResourceIdentifier).String(), o.Drift, o.Fields)
	}) {
		for _, other := range alike[1:] {
			alike[0].Clusters = append(alike[0].Clusters, other.Clusters...)
		}
		slices.Sort(alike[0].Clusters)
		d.Objects = append(d.Objects, alike[0])
	}
	slices.SortStableFunc(d.Objects, func(a, b difference) int { return cmp.Compare(len(b.Clusters), len(a.Clusters)) })
	return d
}

func (d *differences) print(out *text.Printer, all bool) {
	if len(d.Objects) == 0 {
		out.Printf("No differences are reported by %s.\n", text.Count(d.compared, "cluster"))
	}
	for i, o := range d.Objects {
		if i > 0 {
			out.Printf("\n")
		}
		if i == 2*progress.FewRows && !all {
			out.Printf("And %d more; --all or --cluster shows them.\n", len(d.Objects)-i)
			break
		}
		verb, names := "differs", 3
		if o.Drift {
			verb = "drifted"
		}
		if all {
			names = len(o.Clusters)
		}
		out.Printf("%s %s on %s\n", text.Bold.Of(manifest.IDOf(o.ResourceIdentifier).String()), verb, text.Some(o.Clusters, names))
		table := text.NewTable("FIELD", "HUB", "MEMBER")
		table.Indent = "  "
		for _, f := range o.Fields {
			table.Row(f.Path, text.Good.Of(cmp.Or(f.ValueInHub, "(none)")), text.Bad.Of(cmp.Or(f.ValueInMember, "(none)")))
		}
		out.Table(table)
	}
	if len(d.Unknown) > 0 {
		out.Printf("%s Nothing current is known of %s; `kubectl fleet status` says why.\n", text.Warn.Of("!"), text.Some(d.Unknown, 3))
	}
	if d.Cut {
		out.Printf("%s The status had no room for everything, and you may not read the bindings that have the rest.\n", text.Warn.Of("!"))
	}
}
