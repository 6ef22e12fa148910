// Command localfleet runs a fleet of real Kubernetes clusters on this machine.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"flotilla.dev/flotilla/pkg/localfleet"
	"flotilla.dev/flotilla/pkg/localfleet/controlplane"
	"flotilla.dev/flotilla/pkg/version"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "localfleet:", err)
		os.Exit(1)
	}
}

func run() error {
	// Signals stay caught to the end, so that a second Ctrl-C or a closed pipe
	// cannot cut a clean-up short.
	ctx, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer release()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	root := &cobra.Command{
		Use:     "localfleet",
		Version: version.String(),
		Short:   "Run a Flotilla fleet of real Kubernetes clusters on this machine",
		Long: `Run a Flotilla fleet of real Kubernetes clusters on this machine.

Everything is an ordinary process that listens on loopback. Kubernetes is built
from Go modules on first use, unless $KUBEBUILDER_ASSETS names ready programs.`,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	root.AddCommand(
		upCommand(),
		partCommand("stop", "Stop a cluster or an agent, keeping its data and ports", "is stopped", (*localfleet.Fleet).Stop),
		partCommand("start", "Start a stopped cluster or agent", "is running", (*localfleet.Fleet).Start),
		downCommand(),
		prepareCommand(),
	)
	err := root.ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("interrupted: %w", err)
	}
	return err
}

func addDirFlag(cmd *cobra.Command, dir *string) *cobra.Command {
	cmd.Flags().StringVar(dir, "dir", "", "directory of the fleet's kubeconfigs, logs and data (required)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *dir == "" {
			return errors.New("name the fleet's directory with --dir")
		}
		return nil
	}
	return cmd
}

func upCommand() *cobra.Command {
	var options localfleet.Options
	cmd := &cobra.Command{
		Use:   "up --dir DIR",
		Short: "Start a hub and members, and return once all have joined",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err == nil {
				self, err = filepath.EvalSymlinks(self)
			}
			if err != nil {
				return fmt.Errorf("finding the agents next to this program: %w", err)
			}
			options.AgentDir, options.Progress = filepath.Dir(self), cmd.ErrOrStderr()
			fleet, err := localfleet.Up(cmd.Context(), options)
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			fmt.Fprintln(out, "The fleet is running.")
			for _, c := range fleet.Clusters {
				fmt.Fprintf(out, "  %-10s %s\n", c.Name, c.Kubeconfig)
			}
			fmt.Fprintf(out, "  %-10s %s\n  %-10s %s\n", "kubectl", fleet.Kubectl(), "logs", fleet.LogDir())
			return nil
		},
	}
	cmd.Flags().IntVar(&options.Members, "members", 3, "number of member clusters")
	cmd.Flags().IntVar(&options.Nodes, "nodes", 2, "simulated nodes in each member; 0 also leaves out the scheduler and most controllers")
	return addDirFlag(cmd, &options.Dir)
}

func partCommand(verb, short, done string, act func(*localfleet.Fleet, context.Context, string) error) *cobra.Command {
	const names = "hub, hub-agent, member-1, member-1-agent and so on"
	var dir string
	return addDirFlag(&cobra.Command{
		Use:   verb + " NAME --dir DIR",
		Short: short,
		Long:  short + ".\n\nNAME is " + names + ".",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one part to %s: %s", verb, names)
			}
			fleet, err := localfleet.Open(dir)
			if err != nil {
				return err
			}
			if err := act(fleet, cmd.Context(), args[0]); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), args[0], done)
			return nil
		},
	}, &dir)
}

func downCommand() *cobra.Command {
	var dir string
	return addDirFlag(&cobra.Command{
		Use:   "down --dir DIR",
		Short: "Stop everything and delete the clusters, keeping the logs",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			fleet, err := localfleet.Open(dir)
			if errors.Is(err, localfleet.ErrNoFleet) {
				fmt.Fprintln(cmd.OutOrStdout(), "There is no fleet in", dir)
				return nil
			} else if err != nil {
				return err
			}
			if err := fleet.Down(cmd.Context()); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "The fleet is down. Its logs are in", fleet.LogDir())
			return nil
		},
	}, &dir)
}

func prepareCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "prepare",
		Short: "Build the control-plane programs now, instead of on first use",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := controlplane.Find(cmd.Context(), cmd.ErrOrStderr(), controlplane.All...)
			return err
		},
	}
}
