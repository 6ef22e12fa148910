package session

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"flotilla.dev/flotilla/pkg/credentials"
)

// Member is the way to a member cluster, and to the agent on it.
type Member struct {
	Context, Kubeconfig string
	HubName, Namespace  string
	session             *Session
}

// AddMemberFlags gives a command the flags that fill in a Member.
func (s *Session) AddMemberFlags(cmd *cobra.Command) *Member {
	m, flags := &Member{session: s}, cmd.Flags()
	flags.StringVar(&m.Context, "member-context", "", "The member's context in the kubeconfig")
	flags.StringVar(&m.Kubeconfig, "member-kubeconfig", "", "The member's kubeconfig file, if it is not the hub's")
	flags.StringVar(&m.HubName, "hub-name", "hub", "What the member calls this hub; it tells several hubs apart")
	flags.StringVar(&m.Namespace, "agent-namespace", "fleet-system", "The member agent's namespace")
	CompleteFlag(cmd, "member-context", s.completeContexts)
	return m
}

// Given reports whether the command line names a member.
func (m *Member) Given() bool { return m.Context != "" || m.Kubeconfig != "" }

// Getter reaches the member by kubectl's rules.
func (m *Member) Getter() genericclioptions.RESTClientGetter {
	flags := genericclioptions.NewConfigFlags(true)
	*flags.KubeConfig, *flags.Context, *flags.Namespace = cmp.Or(m.Kubeconfig, *m.session.Flags.KubeConfig), m.Context, m.Namespace
	return flags
}

// Connect returns the member's configuration and its identity.
func (m *Member) Connect(ctx context.Context) (config *rest.Config, clusterID string, err error) {
	if config, err = m.Getter().ToRESTConfig(); err != nil {
		return nil, "", fmt.Errorf("finding the member: %w", err)
	}
	if clusterID, err = credentials.ClusterID(ctx, config); err != nil {
		return nil, "", fmt.Errorf("identifying the member: %w", err)
	}
	return config, clusterID, nil
}
