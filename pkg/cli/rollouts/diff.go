package rollouts

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/show"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/snapshot"
)

type revisionDiff struct {
	// From is empty for nothing at all or, with a Cluster, for what that has been given.
	From    string        `json:"from,omitempty"`
	To      string        `json:"to"`
	Cluster string        `json:"cluster,omitempty"`
	Changes []show.Change `json:"changes"`

	showSecrets bool
}

func diffCommand(s *session.Session) *cobra.Command {
	var d revisionDiff
	cmd := onPlacement(s, &cobra.Command{
		Use:   "diff PLACEMENT",
		Short: "Show what changes from one revision to another",
		Long: `Show what changes from one revision to another. "hub" means the objects as they are now.

By default, that is what the current revision of a rolling update changed, or what
a new run of an External placement would release. With --cluster, it is the final
manifests, from what that cluster has been given to what it is to get.`,
		Example: `  kubectl fleet rollout diff shop
  kubectl fleet rollout diff shop --from 3 --to hub
  kubectl fleet rollout diff shop --cluster member-3`,
	}, d.run)
	cmd.Flags().StringVar(&d.From, "from", "", "The revision before")
	cmd.Flags().StringVar(&d.To, "to", "", "The revision after")
	s.AddClusterFlag(cmd, &d.Cluster, "Compare this cluster's final manifests")
	show.AddSecretsFlag(cmd, &d.showSecrets)
	s.AddOutputFlag(cmd)
	return cmd
}

func (d *revisionDiff) run(s *subject, ctx context.Context) error {
	history, err := s.hub.History(ctx, s.p)
	if err != nil {
		return err
	}
	if err := d.chooseRevisions(ctx, s, history); err != nil {
		return err
	}
	open := func(index string) ([]manifest.Manifest, error) {
		if index == "" {
			return nil, nil
		}
		return s.hub.Revision(ctx, s.p, history, index)
	}
	if d.Cluster != "" {
		mc, err := s.hub.Cluster(ctx, d.Cluster)
		if err != nil {
			return err
		}
		order, err := s.hub.Order(ctx, view.Ref(s.p), d.Cluster)
		if err != nil {
			return err
		}
		open = func(index string) ([]manifest.Manifest, error) { return s.hub.Final(ctx, s.p, mc, order, index) }
	}
	before, beforeErr := open(d.From)
	after, afterErr := open(d.To)
	if err := cmp.Or(afterErr, beforeErr); err != nil {
		return err
	}
	if d.Changes, err = show.Diff(before, after, show.Permitted(ctx, s.Session, s.hub, d.showSecrets)); err != nil {
		return err
	}
	return s.Print(d, func() {
		s.Out.Printf("From %s to %s: %s\n", d.describe(d.From), d.describe(d.To), text.Count(len(d.Changes), "change"))
		for _, c := range d.Changes {
			s.Out.Printf("%s %s\n", text.Bold.Of(c.String()), c.Action)
			s.Out.Diff("  ", c.Diff)
		}
	})
}

func (d *revisionDiff) chooseRevisions(ctx context.Context, s *subject, history *snapshot.History) error {
	at, err := s.standing(ctx, history)
	if err != nil {
		return err
	}
	current := at.current
	if s.external() {
		d.To = cmp.Or(d.To, view.Live)
	}
	d.To = cmp.Or(d.To, current, view.Live)
	switch {
	case d.From != "" || d.Cluster != "":
	case d.To == view.Live:
		d.From = current
	case d.To == current && !s.external() && current != snapshot.IndexOf(history.Content()):
		d.From = snapshot.IndexOf(history.Content()) // what the rollback withdraws
	default:
		d.From = earlier(history, d.To, nil)
	}
	return nil
}

func (d *revisionDiff) describe(index string) string {
	switch {
	case index == view.Live:
		return "the hub's objects"
	case index != "":
		return "revision " + index
	case d.Cluster != "":
		return "what " + d.Cluster + " has been given"
	}
	return "nothing"
}
