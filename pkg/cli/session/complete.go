package session

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
)

// Metadata reads only the metadata of a kind's objects, in one namespace or in all.
func Metadata(ctx context.Context, hub client.Reader, kind schema.GroupVersionKind, namespace string) ([]metav1.PartialObjectMetadata, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := hub.List(ctx, list, client.InNamespace(namespace))
	return list.Items, err
}

// CompleteFlag sets how a flag's value is completed.
func CompleteFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	utilruntime.Must(cmd.RegisterFlagCompletionFunc(flag, complete))
}

func (s *Session) completeNames(cmd *cobra.Command, kind schema.GroupVersionKind, namespace string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	// A shell has nowhere to show an error.
	if hub, err := s.Client(); err == nil {
		objects, _ := Metadata(ctx, hub, kind, namespace)
		for _, o := range objects {
			names = append(names, o.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// AddNameFlag gives a command a flag that names an object of a Kind.
func (s *Session) AddNameFlag(cmd *cobra.Command, value *string, flag, kind, usage string) {
	cmd.Flags().StringVar(value, flag, "", usage)
	CompleteFlag(cmd, flag, func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return s.completeNames(cmd, s.Kind(kind), s.Namespace())
	})
}

// CompletePlacements offers the placements in the scope, as the first argument.
func (s *Session) CompletePlacements(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return s.completeNames(cmd, s.Kind("ResourcePlacement"), s.Namespace())
}

// CompleteClusters offers the member clusters.
func (s *Session) CompleteClusters(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return s.completeNames(cmd, cluster.GroupVersion.WithKind("MemberCluster"), "")
}

// AddClusterFlag gives a command --cluster.
func (s *Session) AddClusterFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVar(name, "cluster", "", usage)
	CompleteFlag(cmd, "cluster", s.CompleteClusters)
}

func (s *Session) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, _ := s.Flags.ToRawKubeConfigLoader().RawConfig()
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (s *Session) completeNamespaces(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return s.completeNames(cmd, corev1.SchemeGroupVersion.WithKind("Namespace"), "")
}
