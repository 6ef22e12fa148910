package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"helm.sh/helm/v4/pkg/cli/values"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/charts/release"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/credentials"
)

type joining struct {
	membership
	labels        map[string]string
	hubURL, print string
	lifetime      time.Duration
	values        values.Options
}

// Join is `join`.
func Join(s *session.Session) *cobra.Command {
	j := &joining{Session: s}
	cmd := &cobra.Command{
		Use:   "join NAME",
		Short: "Bring a cluster into the fleet",
		Long: `Bring a cluster into the fleet.

This makes an identity and a MemberCluster on the hub, installs the member chart
as a Helm release on the member, and waits until its agent has joined. The agent
gets a token that expires, and renews it by itself. Running the command again is
safe: it upgrades the agent, keeps its values, and gives it a new token.`,
		Example: `  # Join a cluster, with an agent image that you built
  kubectl fleet join east-1 --member-context east-1 --label env=prod \
    --set image.repository=registry.example.com/memberagent --set image.tag=0.1.0

  # Get the manifests for the hub, to apply them in another way
  kubectl fleet join east-1 --print=hub`,
		Args: session.Needs("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			j.name = args[0]
			return j.run(cmd.Context())
		},
	}
	j.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringToStringVar(&j.labels, "label", nil, "A label for the MemberCluster, as key=value")
	flags.StringVar(&j.hubURL, "hub-url", "", "The hub's address as the member sees it, if that is not the kubeconfig's")
	flags.DurationVar(&j.lifetime, "token-lifetime", 7*24*time.Hour, "How long a token lasts; the member can be cut off for two thirds of that")
	flags.StringArrayVar(&j.values.Values, "set", nil, "A value of the member chart, as for helm")
	flags.StringArrayVar(&j.values.ValueFiles, "values", nil, "A file of values for the member chart")
	flags.StringVar(&j.print, "print", "", "Write nothing, and print the manifests for the hub, the member, or both")
	flags.Lookup("print").NoOptDefVal = "both"
	return cmd
}

func (m *membership) addFlags(cmd *cobra.Command) {
	m.member = m.AddMemberFlags(cmd)
	cmd.Flags().StringVar(&m.hubNamespace, "hub-namespace", "fleet-system", "The hub agent's namespace, which holds the members' identities")
}

func (j *joining) run(ctx context.Context) error {
	if len(validation.IsDNS1123Label(j.name)) > 0 {
		return fmt.Errorf("%q cannot name a cluster: use lower-case letters, digits and dashes", j.name)
	}
	hubConfig, err := j.Config()
	if err != nil {
		return err
	}
	seen := rest.AnonymousClientConfig(hubConfig)
	seen.Host = cmp.Or(j.hubURL, seen.Host)
	secret := j.secret()
	access, err := kubeconfig(seen)
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{"kubeconfig": access}
	chartValues, err := j.chartValues()
	if err != nil {
		return err
	}
	// Rendering first finds a mistake in the values before anything is written.
	manifests, err := charts.Member.RenderAs(ctx, j.releaseName(), j.member.Namespace, chartValues)
	switch {
	case err != nil:
		return err
	case j.print != "":
		return j.printManifests(secret, manifests)
	case !j.member.Given():
		return errors.New("give the way to the member, with --member-context or --member-kubeconfig")
	}

	hub, err := j.Client()
	if err != nil {
		return err
	}
	member, err := j.admit(ctx, hub, hubConfig, secret)
	if err != nil {
		return err
	}
	agent, err := release.Open(j.member.Getter(), j.member.Namespace, j.releaseName())
	if err != nil {
		return err
	}
	if secret.Data[credentials.TokenKey], err = j.register(ctx, hub, hubConfig); err != nil {
		return err
	}
	if err := store(ctx, member, secret); err != nil {
		return fmt.Errorf("storing the credentials on the member: %w", err)
	}
	if err := agent.Apply(ctx, charts.Member, chartValues); err != nil {
		return err
	}
	j.Out.Printf("Installed the agent. Waiting for %s to join.\n", j.name)
	return j.await(ctx, hub)
}

func (j *joining) chartValues() (charts.Values, error) {
	j.values.StringValues = []string{"clusterName=" + j.name, "hub.name=" + j.member.HubName, "hub.kubeconfigSecret=" + j.secret().Name}
	return j.values.MergeValues(nil)
}

func (j *joining) memberCluster() *cluster.MemberCluster {
	return &cluster.MemberCluster{Name: j.name, Labels: j.labels, Spec: cluster.MemberClusterSpec{Identity: j.account()}}
}

// admit holds one name to one cluster, and one cluster to one name and hub.
func (j *joining) admit(ctx context.Context, hub client.Client, hubConfig *rest.Config, secret *corev1.Secret) (client.Client, error) {
	memberConfig, memberID, err := j.member.Connect(ctx)
	if err != nil {
		return nil, err
	}
	hubID, err := credentials.ClusterID(ctx, hubConfig)
	if err != nil {
		return nil, fmt.Errorf("identifying the hub: %w", err)
	}
	if memberID == hubID {
		return nil, errors.New("the member and the hub are one cluster: name the hub with --context, and the member with --member-context")
	}
	var memberships delivery.MembershipList
	if err := hub.List(ctx, &memberships); err != nil {
		return nil, fmt.Errorf("reading the hub's members; is the hub chart installed? %w", err)
	}
	for _, m := range memberships.Items {
		switch id := m.Status.ClusterID; {
		case m.Name == j.name && id != "" && id != memberID:
			return nil, fmt.Errorf("the name %s belongs to another cluster: choose another, or first run `kubectl fleet leave %[1]s`", j.name)
		case m.Name != j.name && id == memberID:
			return nil, fmt.Errorf("that cluster has already joined as %s: use that name, or first run `kubectl fleet leave %[1]s`", m.Name)
		}
	}

	member, err := client.New(memberConfig, client.Options{})
	if err != nil {
		return nil, err
	}
	stored := j.secret()
	if err := member.Get(ctx, client.ObjectKeyFromObject(stored), stored); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the member's credentials: %w", err)
	}
	if other := stored.Annotations[hubIDAnnotation]; other != "" && other != hubID {
		return nil, fmt.Errorf("that cluster already has another hub called %q: give this one its own --hub-name or, if it replaces the other, delete the Secret %s/%s on the member",
			j.member.HubName, stored.Namespace, stored.Name)
	}
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, hubIDAnnotation, hubID)
	return member, nil
}

// register makes the MemberCluster and its identity, and returns a token of that.
func (j *joining) register(ctx context.Context, hub client.Client, hubConfig *rest.Config) ([]byte, error) {
	mc := j.memberCluster()
	if _, err := controllerutil.CreateOrPatch(ctx, hub, mc, func() error {
		if mc.DeletionTimestamp != nil {
			return errors.New("it is still leaving; wait until it has gone")
		}
		mc.Labels, mc.Spec.Identity = labels.Merge(mc.Labels, j.labels), j.account()
		return nil
	}); err != nil {
		return nil, fmt.Errorf("writing the MemberCluster %s: %w", j.name, err)
	}
	for _, obj := range j.identity() {
		if err := client.IgnoreAlreadyExists(hub.Create(ctx, obj)); err != nil {
			return nil, fmt.Errorf("making the member's identity: %w", err)
		}
	}
	core, err := corev1client.NewForConfig(hubConfig)
	if err != nil {
		return nil, err
	}
	return credentials.Issue(ctx, core.ServiceAccounts(j.hubNamespace), j.account().Name, j.lifetime)
}

func store(ctx context.Context, member client.Client, secret *corev1.Secret) error {
	if err := client.IgnoreAlreadyExists(member.Create(ctx, &corev1.Namespace{Name: secret.Namespace})); err != nil {
		return err
	}
	stored := secret.DeepCopy()
	_, err := controllerutil.CreateOrUpdate(ctx, member, stored, func() error {
		stored.Annotations, stored.Data = labels.Merge(stored.Annotations, secret.Annotations), secret.Data
		return nil
	})
	return err
}

func (j *joining) await(ctx context.Context, hub client.Client) error {
	mc := j.memberCluster()
	err := j.Poll(ctx, func() (bool, error) {
		err := hub.Get(ctx, client.ObjectKeyFromObject(mc), mc)
		return meta.IsStatusConditionTrue(mc.Status.Conditions, cluster.ConditionJoined) && meta.IsStatusConditionTrue(mc.Status.Conditions, cluster.ConditionReachable), err
	})
	switch {
	case err == nil:
		j.Out.Printf("%s has joined.\n", j.name)
		return nil
	case !meta.IsStatusConditionTrue(mc.Status.Conditions, cluster.ConditionReadyToJoin):
		return fmt.Errorf("the hub has not admitted %s: check that the hub agent runs, and `kubectl describe membercluster %[1]s`: %w", j.name, err)
	}
	return fmt.Errorf("the agent of %s has not called the hub: check its image, and that it can reach the hub's address (--hub-url), with `kubectl -n %s logs deployment/%s` on the member: %w",
		j.name, j.member.Namespace, j.releaseName(), err)
}
