package session

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"flotilla.dev/flotilla/pkg/cli/text"
)

var errTimedOut = errors.New("timed out")

// ErrDiffers ends a command that has shown differences. It has the exit code 1, and is not printed.
var ErrDiffers = errors.New("there are differences")

// Compares annotates a command that may end with ErrDiffers, as one does with --plan. Its errors, bad flags included, have the exit code 2.
var Compares = map[string]string{"compares": "true"}

// Finish reports how a command ended, and returns the exit code.
func (s *Session) Finish(cmd *cobra.Command, err error) int {
	s.cancel()
	if err == nil {
		return 0
	}
	if errors.Is(err, ErrDiffers) {
		return 1
	}
	s.Err.Printf("%s ", text.Bad.Of("error:"))
	s.Err.Lines("", err.Error())
	s.Err.Lines("", s.cure(err))
	if maps.Equal(cmd.Annotations, Compares) || isSet(cmd, "plan") {
		return 2
	}
	return 1
}

func (s *Session) cure(err error) string {
	switch {
	case meta.IsNoMatchError(err):
		return "If that is one of Flotilla's kinds, this cluster is not a hub: choose the hub with --context."
	case apierrors.IsForbidden(err) && s.Namespace() != "":
		return "`kubectl fleet status` and `kubectl fleet diff` need only the right to read ResourcePlacements."
	case errors.Is(err, errTimedOut), errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("Gave up after %s; --timeout allows more.", s.timeout)
	}
	return ""
}

// Needs checks that a command has exactly the named arguments; those in brackets are optional.
func Needs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q; usage: %s", args[len(names)], cmd.UseLine())
		case len(args) < len(names) && names[len(args)][0] != '[':
			return fmt.Errorf("%s is missing; usage: %s", names[len(args)], cmd.UseLine())
		}
		return nil
	}
}
