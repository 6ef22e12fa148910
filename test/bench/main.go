package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

type options struct {
	only                                         []string
	kubeconfigs, agents, dir, json, profile      string
	hubAgentPIDs, memberAgentPIDs                []int
	breakdown                                    bool
	tail, idleAfter, idle, restoreAfter, churn   time.Duration
	patience, timeout                            time.Duration
	members, apps, samples, configMaps           int
	objects, many, secrets, pods, churnRate      int
	clusters, placements, clustersEach, inFlight int
	runs                                         int
	pickAll                                      []int
}

// A scenario runs after the one that it needs, on a fleet of the kind that it is listed under.
type scenario struct {
	set, name, needs, about string
	run                     func(*bench)
}

var suites = []struct {
	open      func(*bench)
	scenarios []scenario
}{
	{(*bench).openReal, []scenario{
		{"a", "floor", "", "apply --apps straight to the members", (*bench).measureFloor},
		{"a", "create", "floor", "place --apps", (*bench).createAll},
		{"a", "edit", "create", "edit all their ConfigMaps", (*bench).editAll},
		{"a", "idle", "create", "leave them alone", (*bench).leaveAlone},
		{"a", "restore", "create", "delete a ConfigMap on a member", (*bench).restore},
		{"a", "one-new", "create", "one more placement", (*bench).oneNew},
		{"a", "one-edit", "create", "one edit", (*bench).oneEdit},
		{"a", "large", "", "one placement of --configmaps of 5 KB, and an edit of one", (*bench).large},
		{"a", "memory", "edit", "the agents' peak memory so far", (*bench).memory},
		{"a", "unbatched", "create", "one edit with batching off", (*bench).unbatched},
		{"other", "objects", "", "one placement of --objects, and an edit of one", (*bench).manyObjects},
		{"other", "many", "floor", "--many placements on one member", (*bench).manyPlacements},
		{"other", "overrides", "floor", "--apps, each with a value for each cluster", (*bench).overrides},
		{"other", "report-diff", "", "--apps that are only compared", (*bench).reportDiff},
		{"other", "if-not-drifted", "floor", "--apps whose drift is only reported", (*bench).ifNotDrifted},
		{"other", "churn", "", "a placed Deployment whose status keeps changing", (*bench).churnStatus},
		{"other", "secrets", "floor", "--secrets that nothing selects, then --apps", (*bench).unselectedSecrets},
		{"other", "pods", "floor", "--pods on a member, then --apps", (*bench).manyPods},
		{"other", "beside", "", "small placements while one of --objects is under way", (*bench).besideObjects},
		{"other", "delete", "create", "delete the placements of --apps", (*bench).deleteAll},
	}},
	{(*bench).openSimulated, []scenario{
		{"b", "populate", "", "join --clusters and make --placements, or resume them from --dir", (*bench).populate},
		{"b", "one-more", "populate", "one more placement", (*bench).oneMore},
		{"b", "commands", "populate", "kubectl fleet status, explain and plan", (*bench).commands},
		{"b", "staged", "populate", "a staged run of 20%, 30% and 50% of a placement's clusters", (*bench).stagedRun},
		{"b", "staged-many", "populate", "--runs of those at once", (*bench).stagedRuns},
		{"b", "restart", "populate", "restart the hub agent", (*bench).restart},
		{"b", "reconnect", "populate", "cut every member's connection at once", (*bench).reconnect},
		{"b", "beside-wide", "populate", "small placements while one of --configmaps goes to all clusters", (*bench).besideWide},
		{"b", "features", "populate", "divided replicas, dependsOn, failover, rebalance and rollback, on few clusters and on all", (*bench).features},
		{"b", "footprint", "populate", "the hub agent's peak memory so far, and etcd's size", (*bench).footprint},
	}},
	{(*bench).openEmptyHub, []scenario{
		{"b", "pick-all", "", "one placement on each number of clusters in --pick-all, on a hub of its own", (*bench).pickAllGrowth},
	}},
}

func parse(args []string) (*options, error) {
	o, f := &options{}, pflag.NewFlagSet("bench", pflag.ContinueOnError)
	f.SortFlags = false
	f.StringSliceVar(&o.only, "only", []string{"a"}, "The sets or scenarios to run.")
	f.StringVar(&o.agents, "agents", "bin", "The folder with hubagent, memberagent and kubectl-fleet.")
	f.StringVar(&o.kubeconfigs, "kubeconfigs", "", "Measure a running fleet: a folder with hub.kubeconfig and a member-*.kubeconfig for each member. Not for set b.")
	f.IntSliceVar(&o.hubAgentPIDs, "hub-agent-pids", nil, "With --kubeconfigs that localfleet did not make: the hub agent's processes, if they are on this machine.")
	f.IntSliceVar(&o.memberAgentPIDs, "member-agent-pids", nil, "The same for the member agents.")
	f.StringVar(&o.dir, "dir", "", "Keep set b's hub in this folder, stopped, and resume it next time with the current agent. Its CRDs stay as they were.")
	f.StringVar(&o.json, "json", "bin/bench.json", "Where to write the results.")
	f.BoolVar(&o.breakdown, "breakdown", false, "Print requests by verb and resource, and bytes by resource.")
	f.StringVar(&o.profile, "profile", "", "Write CPU and heap profiles of each window to this folder: the hub's agent and API server, and one member's agent. It slows them.")
	sizes := map[string]*int{}
	size := func(p *int, name string, value int, usage string) {
		f.IntVar(p, name, value, usage)
		sizes[name] = p
	}
	size(&o.members, "members", 5, "Real members to start.")
	size(&o.apps, "apps", 100, "Apps, each with its own placement.")
	size(&o.configMaps, "configmaps", 200, "ConfigMaps of 5 KB in the large placement.")
	size(&o.objects, "objects", 5000, "ConfigMaps of 1 KB in one placement.")
	size(&o.many, "many", 2000, "Placements on one member.")
	size(&o.secrets, "secrets", 10_000, "Unselected Secrets on the hub.")
	size(&o.pods, "pods", 50_000, "Pods on one member.")
	size(&o.churnRate, "churn-rate", 20, "Changes of status a second, on each member.")
	size(&o.clusters, "clusters", 1000, "Simulated members.")
	size(&o.placements, "placements", 1000, "Placements on the simulated members.")
	size(&o.clustersEach, "clusters-each", 100, "Clusters of each of those placements.")
	size(&o.inFlight, "in-flight", 3, "Placements under way at once while populating.")
	size(&o.runs, "runs", 100, "Staged runs at once.")
	f.IntSliceVar(&o.pickAll, "pick-all", []int{500, 5000}, "Numbers of simulated members, rising.")
	f.IntVar(&o.samples, "samples", 0, "Samples for each median or p90, in place of the usual 7 to 10.")
	f.DurationVar(&o.tail, "tail", 4*time.Second, "The quiet before a window, and how long it stays open for late requests.")
	f.DurationVar(&o.idleAfter, "idle-after", 30*time.Second, "From settling to the idle window.")
	f.DurationVar(&o.idle, "idle", time.Minute, "The length of an idle window.")
	f.DurationVar(&o.restoreAfter, "restore-after", 90*time.Second, "From settling to the first deletion; the idle window falls within it.")
	f.DurationVar(&o.churn, "churn", 30*time.Second, "How long the status keeps changing.")
	f.DurationVar(&o.patience, "patience", 15*time.Minute, "The longest wait for any one thing.")
	f.DurationVar(&o.timeout, "timeout", 2*time.Hour, "The longest that the whole run may take.")
	f.Usage = func() {
		fmt.Fprintln(os.Stderr, "Sets and scenarios:")
		for _, suite := range suites {
			for _, s := range suite.scenarios {
				fmt.Fprintf(os.Stderr, "  %-6s %-15s %s\n", s.set, s.name, s.about)
			}
		}
		fmt.Fprint(os.Stderr, "\nFlags:\n", f.FlagUsages())
	}
	if err := f.Parse(args); err != nil {
		return nil, err
	}
	for name, p := range sizes {
		if *p < 1 {
			return nil, fmt.Errorf("--%s is %d; give 1 or more", name, *p)
		}
	}
	switch {
	case f.NArg() > 0:
		return nil, fmt.Errorf("%q is not a flag; choose scenarios with --only", f.Arg(0))
	case o.samples < 0:
		return nil, fmt.Errorf("--samples is %d; give 1 or more", o.samples)
	case o.clusters%o.clustersEach != 0:
		return nil, fmt.Errorf("--clusters (%d) must be a multiple of --clusters-each (%d)", o.clusters, o.clustersEach)
	case !slices.IsSorted(o.pickAll) || len(o.pickAll) == 0 || o.pickAll[0] < 1:
		return nil, fmt.Errorf("--pick-all is %v; give rising numbers, from 1 up", o.pickAll)
	}
	return o, nil
}

// choose returns, for each suite, the named scenarios and those that they need, in running order.
func choose(only []string) ([][]scenario, error) {
	chosen, unknown := make([][]scenario, len(suites)), slices.Clone(only)
	for i, suite := range suites {
		wanted := slices.Clone(only)
		for _, s := range slices.Backward(suite.scenarios) {
			names := func(name string) bool { return name == s.name || name == s.set }
			if slices.ContainsFunc(wanted, names) {
				chosen[i], wanted = slices.Insert(chosen[i], 0, s), append(wanted, s.needs)
				unknown = slices.DeleteFunc(unknown, names)
			}
		}
	}
	if len(unknown) > 0 || len(only) == 0 {
		return nil, fmt.Errorf("there is no set or scenario %q; --help lists them", strings.Join(unknown, ","))
	}
	return chosen, nil
}

func main() {
	ctrllog.SetLogger(klog.Background())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second interrupt skips the cleaning up.
	if err := run(ctx, os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// run reports what it has measured even if it fails. A missed target is no failure.
func run(ctx context.Context, args []string, out, progress io.Writer) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	chosen, err := choose(o.only)
	if err != nil {
		return err
	}
	if o.kubeconfigs != "" && len(slices.Concat(chosen[1:]...)) > 0 {
		return errors.New("set b starts its own hub; leave out --kubeconfigs")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("the --timeout of %s has passed", o.timeout))
	defer cancel()
	r := newReport(args)
	for i, scenarios := range chosen {
		if len(scenarios) > 0 && err == nil {
			err = runOnFleet(ctx, &bench{options: o, report: r, progress: progress}, suites[i].open, scenarios)
		}
	}
	if len(r.Windows) == 0 {
		return err
	}
	if err != nil {
		r.Error = err.Error()
	}
	r.print(out, o.breakdown)
	return errors.Join(err, r.write(o.json))
}
