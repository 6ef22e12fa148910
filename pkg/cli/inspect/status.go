// Package inspect holds the commands that only look: status, explain, owner, render and diff.
package inspect

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"flotilla.dev/flotilla/pkg/cli/progress"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/cli/view"
)

type printable interface {
	Print(out *text.Printer, all bool)
}

// Status shows the fleet, or one placement.
func Status(s *session.Session) *cobra.Command {
	var watch, all bool
	cmd := &cobra.Command{
		Use:   "status [PLACEMENT]",
		Short: "Show the fleet at a glance, or one placement by cluster",
		Long: `Show the fleet at a glance, or one placement by cluster: the worst first, and
for whatever is not ready, the object and the cause.

The overview has the placements of every scope, or with -n those of one namespace.
The right to read a placement is enough to see it.`,
		Example: `  kubectl fleet status
  kubectl fleet status shop --watch
  kubectl fleet status web -n team-a -o json`,
		Args:              session.Needs("[PLACEMENT]"),
		ValidArgsFunction: s.CompletePlacements,
		RunE: view.Run(s, func(ctx context.Context, hub *view.Hub, args []string) error {
			var last printable
			err := s.Poll(ctx, func() (bool, error) {
				now, err := loadStatus(ctx, s, hub, args)
				if err != nil || reflect.DeepEqual(now, last) {
					return false, err
				}
				err = s.Print(now, func() {
					if watch && s.Out.Terminal {
						s.Out.Clear()
					} else if last != nil {
						s.Out.Printf("\n--- %s\n", time.Now().Format(time.TimeOnly))
					}
					now.Print(s.Out, all)
				})
				last = now
				return !watch, err
			})
			if last != nil && errors.Is(err, context.Cause(ctx)) {
				return nil // that is how a watch ends
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Show it again whenever it changes")
	addAllFlag(cmd, &all)
	s.AddOutputFlag(cmd)
	return cmd
}

func addAllFlag(cmd *cobra.Command, all *bool) {
	cmd.Flags().BoolVar(all, "all", false, "List everything, however long that gets")
}

func loadStatus(ctx context.Context, s *session.Session, hub *view.Hub, args []string) (printable, error) {
	if len(args) == 0 {
		return loadOverview(ctx, hub, s.Namespace())
	}
	p, err := s.Placement(ctx, args[0])
	if err != nil {
		return nil, err
	}
	return progress.Load(ctx, hub, p)
}
