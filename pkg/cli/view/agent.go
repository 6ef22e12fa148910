package view

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/payload"
	"flotilla.dev/flotilla/pkg/selection"
)

// agent finds the hub agent as the one who may write content, which no tenant can pretend to be.
func (h *Hub) agent(ctx context.Context) (client.ObjectKey, error) {
	return once(&h.memo, "agent", func() (client.ObjectKey, error) {
		var writer rbacv1.RoleBinding
		err := h.Get(ctx, client.ObjectKey{Namespace: payload.Namespace, Name: "fleet-payload-writer"}, &writer)
		if err == nil && len(writer.Subjects) == 0 {
			err = errors.New("RoleBinding fleet-payload-writer has no subject")
		}
		if err != nil {
			return client.ObjectKey{}, fmt.Errorf("finding the hub agent: %w", err)
		}
		return client.ObjectKey{Namespace: writer.Subjects[0].Namespace, Name: writer.Subjects[0].Name}, nil
	})
}

// Key reads the hub's sealing key.
func (h *Hub) Key(ctx context.Context) (payload.Key, error) {
	return once(&h.memo, "key", func() (payload.Key, error) {
		agent, err := h.agent(ctx)
		if err != nil {
			return payload.Key{}, err
		}
		var secret corev1.Secret
		if err := h.Get(ctx, client.ObjectKey{Namespace: agent.Namespace, Name: payload.KeySecret}, &secret); err != nil {
			return payload.Key{}, fmt.Errorf("reading the key to stored content: %w", err)
		}
		return payload.KeyIn(&secret)
	})
}

// AgentFlags sets flags from the arguments of the hub agent's Deployment. They keep
// their defaults if it runs some other way, or the user may not see it.
func (h *Hub) AgentFlags(ctx context.Context, declared *flag.FlagSet) error {
	deployment, err := once(&h.memo, "deployment", func() (deployment appsv1.Deployment, err error) {
		agent, err := h.agent(ctx)
		if err == nil {
			err = h.Get(ctx, agent, &deployment)
		}
		return deployment, err
	})
	if containers := deployment.Spec.Template.Spec.Containers; len(containers) > 0 {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.AddGoFlagSet(declared)
		flags.ParseErrorsAllowlist.UnknownFlags = true
		err = flags.Parse(containers[0].Args)
	}
	if client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("reading the hub agent's settings: %w", err)
	}
	return nil
}

// Rules say what the hub never places.
func (h *Hub) Rules(ctx context.Context) (selection.Rules, error) {
	var options selection.Options
	var flags flag.FlagSet
	options.AddFlags(&flags)
	if err := h.AgentFlags(ctx, &flags); err != nil {
		return selection.Rules{}, err
	}
	return selection.NewRules(options)
}
