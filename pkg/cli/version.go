package cli

import (
	"github.com/spf13/cobra"

	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/version"
)

func versionCommand(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the plugin's version and commit",
		Example: `  kubectl fleet version -o json`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			build := struct {
				Version string `json:"version"`
				Commit  string `json:"commit"`
			}{version.Version, version.Commit}
			return s.Print(build, func() { s.Out.Printf("kubectl-fleet %s, commit %s\n", build.Version, build.Commit) })
		},
	}
	s.AddOutputFlag(cmd)
	return cmd
}
