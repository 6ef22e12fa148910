package rollouts

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/progress"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/show"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/payload"
	"flotilla.dev/flotilla/pkg/snapshot"
)

func historyCommand(s *session.Session) *cobra.Command {
	cmd := onPlacement(s, &cobra.Command{
		Use:     "history PLACEMENT",
		Short:   "List the revisions, what each changed, and which clusters hold it",
		Example: `  kubectl fleet rollout history shop`,
	}, (*subject).history)
	s.AddOutputFlag(cmd)
	return cmd
}

type revision struct {
	Revision string      `json:"revision"`
	Created  metav1.Time `json:"created"`
	Objects  int         `json:"objects"`
	// Note is "current" or "rolled back".
	Note string `json:"note,omitempty"`
	// Missed says how the revision, under the overrides of that time, missed its deadline.
	Missed   string          `json:"missed,omitempty"`
	Clusters []string        `json:"clusters,omitempty"`
	Runs     []*progress.Run `json:"runs,omitempty"`
	Changes  []show.Change   `json:"changes,omitempty"`
}

func (s *subject) history(ctx context.Context) error {
	history, err := s.hub.History(ctx, s.p)
	if err != nil {
		return err
	}
	report, err := progress.Load(ctx, s.hub, s.p)
	if err != nil {
		return err
	}
	at, err := s.standing(ctx, history)
	if err != nil {
		return err
	}
	current := at.current
	if s.external() && !at.rolledBack {
		current = report.Revision
	}
	revisions := []revision{}
	for i, snap := range history.Contents() {
		r := revision{Revision: snapshot.IndexOf(snap), Created: snap.GetCreationTimestamp()}
		_, r.Objects = history.Objects(snap)
		if r.Revision == at.failed {
			r.Missed = at.missed
		}
		if r.Revision == current {
			r.Note = "current"
		} else if snap == history.Content() && !s.external() || r.Missed != "" && at.rolledBack {
			r.Note = "rolled back"
		}
		for _, c := range report.Clusters {
			if c.Revision == r.Revision {
				r.Clusters = append(r.Clusters, c.Name)
			}
		}
		slices.Sort(r.Clusters)
		for _, run := range at.runs {
			if run.GetStatus().ResourceSnapshotIndexUsed == r.Revision {
				r.Runs = append(r.Runs, progress.DescribeRun(run))
			}
		}
		if i > 0 {
			if r.Changes, err = s.changes(ctx, history.Contents()[i-1], snap); err != nil {
				return err
			}
		}
		revisions = append(revisions, r)
	}
	slices.Reverse(revisions)
	return s.Print(map[string][]revision{"revisions": revisions}, func() { s.printHistory(revisions) })
}

// changes lists the objects that differ, if the user may open the content and it is still there.
func (s *subject) changes(ctx context.Context, from, to placement.ContentSnapshot) ([]show.Change, error) {
	before, beforeErr := s.hub.Snapshot(ctx, from)
	after, afterErr := s.hub.Snapshot(ctx, to)
	if err := cmp.Or(beforeErr, afterErr); apierrors.IsForbidden(err) || errors.Is(err, payload.ErrMissing) || errors.Is(err, payload.ErrDamaged) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var changes []show.Change
	for _, pair := range show.Pairs(before, after) {
		changes = append(changes, pair.Summary())
	}
	return changes, nil
}

func (s *subject) printHistory(revisions []revision) {
	if len(revisions) == 0 {
		s.Out.Printf("%s has no revision yet.\n", s)
	}
	table := text.NewTable("REVISION", "", "AGE", "OBJECTS", "CLUSTERS", "RUNS", "CHANGES")
	for _, r := range revisions {
		table.Row(r.Revision, text.Note.Of(r.Note), text.Age(r.Created.Time), r.Objects, text.Some(r.Clusters, 3),
			text.Names(r.Runs, 3, func(run *progress.Run) string { return run.Name + " " + strings.ToLower(string(run.State)) }),
			text.Names(r.Changes, 2, func(c show.Change) string { return c.String() + " " + string(c.Action) }))
	}
	s.Out.Table(table)
	for _, r := range revisions {
		if r.Missed != "" {
			s.Out.Printf("%s %s\n", text.Warn.Of("!"), r.Missed)
		}
	}
}
