// Package drain holds the commands that take a cluster out of service, and back.
package drain

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/view"
)

// Uncordon removes a drain's taint.
func Uncordon(s *session.Session) *cobra.Command {
	return onCluster(s, &cobra.Command{
		Use:     "uncordoncluster CLUSTER",
		Aliases: []string{"uncordon"},
		Short:   "Let a drained cluster be picked again",
		Long: `Let a drained cluster be picked again, by removing the drain's taint and no other.

PickAll placements return to it, as do those that lack a cluster. Those that moved stay where they are.`,
		Example: `  kubectl fleet uncordon member-2`,
	}, func(ctx context.Context, hub *view.Hub, name string) error {
		changed, err := setCordon(ctx, hub, name, false)
		if changed {
			s.Out.Printf("%s is uncordoned.\n", name)
		} else if err == nil {
			s.Out.Printf("%s was not cordoned.\n", name)
		}
		return err
	})
}

// onCluster makes a command that takes a cluster as its argument, or as KubeFleet's flag.
func onCluster(s *session.Session, cmd *cobra.Command, run func(context.Context, *view.Hub, string) error) *cobra.Command {
	var name string
	cmd.Flags().StringVar(&name, "cluster-name", "", "The cluster, in place of the argument")
	session.CompleteFlag(cmd, "cluster-name", s.CompleteClusters)
	cmd.Args, cmd.ValidArgsFunction = session.Needs("[CLUSTER]"), s.CompleteClusters
	cmd.RunE = view.Run(s, func(ctx context.Context, hub *view.Hub, args []string) error {
		switch {
		case (name == "") == (len(args) == 0):
			return errors.New("name one cluster, as the argument or with --cluster-name")
		case s.Namespace() != "":
			return errors.New("this concerns the placements of every namespace: drop -n")
		case name == "":
			name = args[0]
		}
		return run(ctx, hub, name)
	})
	return cmd
}

func setCordon(ctx context.Context, hub *view.Hub, name string, cordoned bool) (changed bool, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		mc, err := hub.Cluster(ctx, name)
		if err != nil || slices.Contains(mc.Spec.Taints, view.Cordon) == cordoned {
			return err
		}
		err = hub.Patch(ctx, withCordon(mc, cordoned), client.MergeFromWithOptions(mc, client.MergeFromWithOptimisticLock{}))
		changed = err == nil
		return err
	})
	return changed, err
}

func withCordon(mc *cluster.MemberCluster, cordoned bool) *cluster.MemberCluster {
	mc = mc.DeepCopy()
	mc.Spec.Taints = slices.DeleteFunc(mc.Spec.Taints, func(t cluster.Taint) bool { return t == view.Cordon })
	if cordoned {
		mc.Spec.Taints = append(mc.Spec.Taints, view.Cordon)
	}
	return mc
}
