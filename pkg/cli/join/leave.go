package join

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/charts/release"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/view"
)

type leaving struct {
	membership
	force bool
}

// Leave is `leave`.
func Leave(s *session.Session) *cobra.Command {
	l := &leaving{Session: s}
	cmd := &cobra.Command{
		Use:   "leave NAME",
		Short: "Take a cluster out of the fleet, and keep what runs on it",
		Long: `Take a cluster out of the fleet, and keep what runs on it.

This deletes the MemberCluster and its identity. Given the way to the member, it
also uninstalls the agent. To have the placed objects removed, drain first.`,
		Example: `  kubectl fleet leave east-1 --member-context east-1

  # The cluster is gone for good
  kubectl fleet leave east-1 --force`,
		Args:              session.Needs("NAME"),
		ValidArgsFunction: s.CompleteClusters,
		RunE:              view.Run(s, l.run),
	}
	l.addFlags(cmd)
	cmd.Flags().BoolVar(&l.force, "force", false, "Do not wait for the member's agent to answer")
	return cmd
}

func (l *leaving) run(ctx context.Context, hub *view.Hub, args []string) (err error) {
	l.name = args[0]
	var agent *release.Release
	if l.member.Given() {
		if agent, err = release.Open(l.member.Getter(), l.member.Namespace, l.releaseName()); err != nil {
			return err
		}
		if agent.Values["clusterName"] != l.name {
			return fmt.Errorf("that cluster has no agent for %s in %s/%s: check --member-context, or leave it out", l.name, l.member.Namespace, l.releaseName())
		}
	}
	bindings, err := hub.BindingsOn(ctx, l.name)
	if err != nil {
		return err
	}
	// An earlier run may have ended before the identity was deleted, or the agent uninstalled.
	err = l.dismiss(ctx, hub)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	found := err == nil || agent != nil
	for _, obj := range l.identity() {
		err := hub.Delete(ctx, obj)
		if found = found || err == nil; client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting the member's identity: %w", err)
		}
	}
	if !found {
		return view.NoSuchCluster(l.name)
	}
	if agent != nil {
		if err := l.uninstall(ctx, agent); err != nil {
			return err
		}
	}
	l.Out.Printf("%s has left.\n", l.name)
	for _, b := range bindings {
		if b.Spec.Content != nil && !b.Finished() && !b.Spec.ApplyStrategy.ReportsDiff() {
			l.Out.Printf("The objects of %s stay on it.\n", b.Spec.Placement.String())
		}
	}
	return nil
}

func (l *leaving) dismiss(ctx context.Context, hub client.Client) error {
	mc := &cluster.MemberCluster{Name: l.name}
	if l.force {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, cluster.ForceLeaveAnnotation)
		if err := hub.Patch(ctx, mc, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return err
		}
	}
	if err := hub.Delete(ctx, mc); err != nil {
		return err
	}
	err := l.Poll(ctx, func() (bool, error) {
		err := hub.Get(ctx, client.ObjectKeyFromObject(mc), mc)
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	})
	if waiting := meta.FindStatusCondition(mc.Status.Conditions, cluster.ConditionLeaving); err != nil && waiting != nil {
		return fmt.Errorf("%s is still leaving; run this again, with --force if the cluster is gone: %s", l.name, waiting.Message)
	}
	return err
}

func (l *leaving) uninstall(ctx context.Context, agent *release.Release) error {
	config, _, err := l.member.Connect(ctx)
	if err != nil {
		return err
	}
	member, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	if err := client.IgnoreNotFound(member.Delete(ctx, l.secret())); err != nil {
		return fmt.Errorf("deleting the member's credentials: %w", err)
	}
	return agent.Uninstall()
}
