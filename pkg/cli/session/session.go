// Package session is what all commands share: streams, flags and the way to the hub.
package session

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/version"
)

// Session is one run of the plugin.
type Session struct {
	// Streams are raw. Text for people goes through Out and Err.
	Streams  genericiooptions.IOStreams
	Out, Err *text.Printer
	// Flags are kubectl's own.
	Flags *genericclioptions.ConfigFlags
	// Client returns the hub's client, which is uncached and knows Flotilla's kinds.
	Client func() (client.WithWatch, error)

	timeout time.Duration
	cancel  context.CancelFunc
	output  format
	printed bool
}

// New returns a session that has not yet touched the hub.
func New(streams genericiooptions.IOStreams) *Session {
	s := &Session{
		Streams: streams, Out: text.NewPrinter(streams.Out), Err: text.NewPrinter(streams.ErrOut),
		Flags: genericclioptions.NewConfigFlags(true), cancel: func() {},
	}
	s.Client = sync.OnceValues(func() (client.WithWatch, error) {
		config, err := s.Config()
		if err != nil {
			return nil, err
		}
		return client.NewWithWatch(config, client.Options{Scheme: apis.NewScheme(), FieldOwner: "kubectl-fleet"})
	})
	return s
}

// Attach gives the root command the streams and the global flags. Each command's
// context then ends with --timeout, unless it has --watch and no timeout was given.
func (s *Session) Attach(root *cobra.Command) {
	root.SetIn(s.Streams.In)
	root.SetOut(s.Streams.Out)
	root.SetErr(s.Streams.ErrOut)
	flags := root.PersistentFlags()
	s.Flags.AddFlags(flags)
	// They would bury each command's own flags in its help.
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Name != "kubeconfig" && f.Name != "context" && f.Name != "namespace" })
	flags.Lookup("kubeconfig").Usage = "The kubeconfig file; kubectl's other connection flags, such as --as, work too"
	flags.Lookup("context").Usage = "The hub's context in the kubeconfig"
	flags.Lookup("namespace").Usage = "Work on the ResourcePlacements of this namespace"
	flags.StringVar(s.Flags.Context, "hub-cluster-context", "", "The same as --context")
	flags.DurationVar(&s.timeout, "timeout", 5*time.Minute, "Give up after this long; 0 waits for ever")
	CompleteFlag(root, "context", s.completeContexts)
	CompleteFlag(root, "hub-cluster-context", s.completeContexts)
	CompleteFlag(root, "namespace", s.completeNamespaces)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		if s.timeout > 0 && (!isSet(cmd, "watch") || flags.Changed("timeout")) {
			var ctx context.Context
			ctx, s.cancel = context.WithTimeoutCause(cmd.Context(), s.timeout, errTimedOut)
			cmd.SetContext(ctx)
		}
	}
}

// Config reaches the hub, with no rate limit.
func (s *Session) Config() (*rest.Config, error) {
	config, err := s.Flags.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("finding the hub: %w", err)
	}
	config.QPS, config.UserAgent, config.WarningHandlerWithContext = -1, "kubectl-fleet/"+version.Version, s
	return config, nil
}

// HandleWarningHeaderWithContext shows the hub's warnings.
func (s *Session) HandleWarningHeaderWithContext(_ context.Context, _ int, _, message string) {
	s.Warnf("%s", message)
}

// Warnf writes a warning to the error stream.
func (s *Session) Warnf(format string, args ...any) {
	s.Err.Printf("%s %s\n", text.Warn.Of("warning:"), fmt.Sprintf(format, args...))
}

// Input is standard input, which ends with the context: a read of it would outlast an interrupt.
func (s *Session) Input(ctx context.Context) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(w, s.Streams.In)
		w.CloseWithError(err)
	}()
	return r
}

func isSet(cmd *cobra.Command, flag string) bool {
	set, _ := cmd.Flags().GetBool(flag) // false if there is none
	return set
}
