// Package plan previews what applying files to the hub would do to the fleet.
// It makes each decision with the hub's own function, and writes nothing.
package plan

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"flotilla.dev/flotilla/pkg/cli/files"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/show"
	"flotilla.dev/flotilla/pkg/cli/view"
)

type options struct {
	*session.Session
	files                files.Flags
	manner               manner
	summary, showSecrets bool
}

// Command is `plan`.
func Command(s *session.Session) *cobra.Command {
	o := &options{Session: s}
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what applying files to the hub would do on each cluster",
		Long: `Show what applying files to the hub would do on each cluster. Nothing is written.

The files may hold placements, overrides, MemberClusters and any objects to place.
For each placement that they touch, the plan has the clusters gained and lost, the
shares of replicas, the differences from what each cluster has now, what is deleted,
and the order of the rollout, with what it would wait for. It also tells of selectors
that match nothing, overrides that fail, mistakes in dependsOn, and edits that the
hub would hold or refuse.

The exit code is 0 if nothing would change, 1 if something would, and 2 for an error.`,
		Example: `  # Preview ` + "`kubectl apply -R -f hub/`" + `
  kubectl fleet plan -R -f hub/

  # What if a cluster had another label?
  kubectl label membercluster member-1 env=prod --overwrite --dry-run=client -o yaml |
    kubectl fleet plan -f -

  # List the clusters that would lose a placement
  kubectl fleet plan -f placement.yaml -o json | jq -r '.placements[].lost[]?'`,
		Annotations: session.Compares,
		Args:        session.Needs(),
		RunE:        func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context()) },
	}
	o.files.Add(cmd)
	cmd.Flags().BoolVar(&o.manner.serverSide, "server-side", false, "Preview a server-side apply")
	cmd.Flags().BoolVar(&o.manner.force, "force-conflicts", false, "With --server-side, take fields from other managers")
	cmd.Flags().StringVar(&o.manner.manager, "field-manager", "", "The manager that would apply, if it is not kubectl")
	cmd.Flags().BoolVar(&o.summary, "summary", false, "Name the objects that change, without their diffs")
	show.AddSecretsFlag(cmd, &o.showSecrets)
	s.AddOutputFlag(cmd)
	return cmd
}

func (o *options) run(ctx context.Context) error {
	if o.manner.force && !o.manner.serverSide {
		return errors.New("--force-conflicts needs --server-side")
	}
	objects, err := o.files.Read(ctx, o.Session)
	if err != nil {
		return err
	}
	hub, err := view.Open(o.Session)
	if err != nil {
		return err
	}
	namespace, given, err := o.Flags.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return err
	}
	o.manner.namespace, o.manner.onlyNamespace = namespace, given
	edits, err := rehearse(ctx, hub, o.manner, objects)
	if err != nil {
		return err
	}
	return o.show(ctx, hub, edits)
}

func (o *options) show(ctx context.Context, hub *view.Hub, edits []edit) error {
	plan, err := forecast(ctx, hub, edits, show.Permitted(ctx, o.Session, hub, o.showSecrets))
	if err != nil {
		return err
	}
	if o.summary {
		plan.dropDiffs()
	}
	if err := o.Print(plan, func() { plan.print(o.Out) }); err != nil || !plan.Changes {
		return err
	}
	return session.ErrDiffers
}
