package rollouts

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/progress"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/rollout"
)

func pauseCommand(s *session.Session) *cobra.Command {
	return onPlacement(s, &cobra.Command{
		Use:   "pause PLACEMENT",
		Short: "Give no further cluster new content",
		Long: `Give no further cluster new content, and vacate none, by setting spec.suspend.

It returns once the hub has taken note, so an edit made afterwards goes nowhere.
Members go on repairing drift, and evictions and deletion still work.`,
		Example: `  kubectl fleet rollout pause shop`,
	}, (*subject).pause)
}

func (s *subject) pause(ctx context.Context) error {
	if err := s.setSpec(ctx, s.p, "suspend", true); err != nil {
		return err
	}
	if err := s.awaitHub(ctx); err != nil {
		return err
	}
	s.Out.Printf("%s is paused, with %s.\n", s, progress.FromStatus(s.p).Totals())
	return nil
}

// awaitHub waits until the status speaks of the placement's present spec.
func (s *subject) awaitHub(ctx context.Context) error {
	err := s.Poll(ctx, func() (bool, error) {
		err := s.refresh(ctx)
		return progress.Observed(s.p), err
	})
	if err != nil {
		return fmt.Errorf("waiting for the hub agent to act on %s: %w", s, err)
	}
	return nil
}

func resumeCommand(s *session.Session) *cobra.Command {
	return onPlacement(s, &cobra.Command{
		Use:     "resume PLACEMENT",
		Short:   "Go on after a pause",
		Long:    `Go on after a pause. If the placement's current update run was stopped, that goes on too.`,
		Example: `  kubectl fleet rollout resume shop`,
	}, (*subject).resume)
}

func (s *subject) resume(ctx context.Context) error {
	paused := s.p.GetSpec().Suspend
	if paused {
		if err := s.setSpec(ctx, s.p, "suspend", nil); err != nil {
			return err
		}
		s.Out.Printf("%s is resumed.\n", s)
	}
	if s.external() {
		runs, err := progress.Runs(ctx, s.hub, view.Ref(s.p))
		if err != nil {
			return err
		}
		if run := progress.Current(runs); run != nil && rollout.Unfinished(run) && run.GetSpec().State == placement.StateStop {
			if err := s.setSpec(ctx, run, "state", placement.StateRun); err != nil {
				return err
			}
			s.Out.Printf("Run %s is resumed.\n", run.GetName())
			return nil
		}
	}
	if !paused {
		s.Out.Printf("%s was not paused.\n", s)
	}
	return nil
}
