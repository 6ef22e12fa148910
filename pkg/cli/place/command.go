// Package place turns rendered manifests into an add-on: envelopes, Secrets and
// Namespaces on the hub, and the one placement that selects them.
package place

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"flotilla.dev/flotilla/pkg/cli/files"
	"flotilla.dev/flotilla/pkg/cli/plan"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/cli/view"
)

type options struct {
	*session.Session
	files                     files.Flags
	clusters                  clusterFlags
	name                      string
	scopes                    map[string]string
	dryRun, plan, showSecrets bool
}

// Command is `place`.
func Command(s *session.Session) *cobra.Command {
	o := &options{Session: s}
	cmd := &cobra.Command{
		Use:   "place -f FILE --name NAME",
		Short: "Send rendered manifests to members, without their taking effect on the hub",
		Long: `Send rendered manifests to members, without their taking effect on the hub.

Namespaces and Secrets become hub objects. All else goes into envelopes, and one
ClusterResourcePlacement selects them. Running it again updates the add-on, and
removes what the input no longer has. Objects without a namespace get that of -n.

With no flag that picks clusters, a new add-on goes to all of them, and one that
exists stays where it is.`,
		Example: `  # Install or upgrade a chart on the production clusters
  helm template ingress ./chart -n ingress --include-crds |
    kubectl fleet place -f - --name ingress -n ingress --selector env=prod

  # See first what an upgrade would change on each cluster
  kubectl fleet place -k ./agent --name agent --plan

  # Write the hub's objects to Git, without a hub and without Secrets
  kubectl fleet place -f rendered/ --name agent --dry-run -o yaml > hub/agent.yaml`,
		Args: session.Needs(),
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context()) },
	}
	o.files.Add(cmd)
	o.clusters.add(s, cmd)
	cmd.Flags().StringVar(&o.name, "name", "", "The name of the add-on, and of its placement")
	cmd.Flags().StringToStringVar(&o.scopes, "scope", nil, "The scope of a kind that neither the input nor the hub defines, as Kind.group=Cluster or Kind.group=Namespaced")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Only list the hub's objects or, with -o, print them; no hub is asked")
	cmd.Flags().BoolVar(&o.plan, "plan", false, "Only show what would change on each cluster, and exit as the plan command does")
	cmd.Flags().BoolVar(&o.showSecrets, "show-secrets", false, "With --dry-run or --plan, print the values of Secrets")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "plan")
	s.AddOutputFlag(cmd)
	return cmd
}

func (o *options) run(ctx context.Context) error {
	if len(validation.IsDNS1123Label(o.name)) > 0 {
		return fmt.Errorf("--name is %q: give up to 63 lower-case letters, digits and dashes", o.name)
	}
	policy, err := o.clusters.policy()
	if err != nil {
		return err
	}
	objects, err := o.files.Read(ctx, o.Session)
	if err != nil {
		return err
	}
	in := intake{namespace: o.Namespace(), declared: o.scopes, warnf: o.Warnf}
	w := writer{name: o.name, warnf: o.Warnf}
	if !o.dryRun {
		if w.hub, err = view.Open(o.Session); err != nil {
			return err
		}
		if w.rules, err = w.hub.Rules(ctx); err != nil {
			return err
		}
		in.mapper, in.rules = w.hub.RESTMapper(), w.rules
	}
	if objects, err = in.admit(objects); err != nil {
		return err
	}
	a, err := assemble(o.name, objects, policy)
	if err != nil {
		return err
	}
	if len(a.namespaces) > 1 {
		o.Warnf("as the add-on spans several namespaces, its placement takes them whole: keep other objects out of them on the hub")
	}
	if o.dryRun {
		return o.show(a)
	}
	changes, err := w.order(ctx, a)
	var writes []plan.Write
	if err == nil {
		writes, err = w.try(ctx, changes)
	}
	if err != nil {
		return fmt.Errorf("%w\nNothing was changed", err)
	}
	if o.plan {
		return plan.Show(ctx, o.Session, w.hub, writes, o.showSecrets)
	}
	steps, err := w.write(ctx, changes)
	return errors.Join(err, o.Print(steps, func() {
		o.list(steps)
		if err == nil {
			o.Out.Printf("\nFollow it with `kubectl fleet rollout status %s`.\n", o.name)
		}
	}))
}

func (o *options) list(steps []step) {
	table := text.NewTable()
	for _, s := range steps {
		holds := ""
		if s.Entries > 0 {
			holds = text.Count(s.Entries, "object")
		}
		table.Row(s.ID, s.Action, holds)
	}
	o.Out.Table(table)
}

func (o *options) show(a *addon) error {
	var steps []step
	var documents []*unstructured.Unstructured
	var withheld []string
	for _, obj := range a.all() {
		steps = append(steps, newStep(obj, "(dry run)"))
		if id := idOf(obj); id.GroupKind() == secretKind && !o.showSecrets {
			// One with blanked values would wipe the real one when it is applied.
			withheld = append(withheld, id.String())
		} else {
			documents = append(documents, obj)
		}
	}
	if o.Output() == "" {
		o.list(steps)
		return nil
	}
	if len(withheld) > 0 {
		o.Warnf("not printed: %s. Pass --show-secrets, or create each on the hub with the label %s=%s", strings.Join(withheld, ", "), Label, o.name)
	}
	for _, obj := range documents {
		if err := o.Print(obj, nil); err != nil {
			return err
		}
	}
	return nil
}
