// Package release installs the embedded charts as Helm releases, which the helm command can then manage.
package release

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"flotilla.dev/flotilla/charts"
)

const timeout = 5 * time.Minute

// Release is a name in a namespace of one cluster.
type Release struct {
	helm            *action.Configuration
	namespace, name string
	// Values are those that were given to it. They are nil if it is not installed.
	Values charts.Values
}

// Open refuses a release of another chart: replacing or uninstalling KubeFleet's,
// which has the same name, would delete its CRDs and all that they own.
func Open(cluster genericclioptions.RESTClientGetter, namespace, name string) (*Release, error) {
	r := &Release{helm: action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler)), namespace: namespace, name: name}
	if err := r.helm.Init(cluster, namespace, "secret"); err != nil {
		return nil, err
	}
	installed, err := action.NewGetMetadata(r.helm).Run(name)
	if errors.Is(err, driver.ErrReleaseNotFound) {
		return r, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the Helm release %s/%s: %w", namespace, name, err)
	}
	if installed.Annotations["flotilla.dev/chart"] == "" {
		return nil, fmt.Errorf("the Helm release %s/%s is not Flotilla's; if it is KubeFleet's, do not uninstall it, but follow docs/migrating.md", namespace, name)
	}
	if r.Values, err = action.NewGetValues(r.helm).Run(name); r.Values == nil {
		r.Values = charts.Values{}
	}
	return r, err
}

// Apply installs a chart, or upgrades to it and keeps the values that were given before.
func (r *Release) Apply(ctx context.Context, c charts.Chart, values charts.Values) error {
	chart, values, err := c.Load(values)
	if err != nil {
		return err
	}
	if r.Values == nil {
		install := action.NewInstall(r.helm)
		install.Namespace, install.ReleaseName, install.CreateNamespace = r.namespace, r.name, true
		install.WaitStrategy, install.Timeout = kube.HookOnlyStrategy, timeout
		// What an uninstall kept, or an earlier product left, is taken up again.
		install.TakeOwnership, install.ForceConflicts = true, true
		_, err = install.RunWithContext(ctx, chart, values)
	} else {
		upgrade := action.NewUpgrade(r.helm)
		upgrade.Namespace, upgrade.ResetThenReuseValues, upgrade.MaxHistory = r.namespace, true, 10
		upgrade.WaitStrategy, upgrade.Timeout = kube.HookOnlyStrategy, timeout
		_, err = upgrade.RunWithContext(ctx, r.name, chart, values)
	}
	if err != nil {
		return fmt.Errorf("installing the chart %s: %w", c, err)
	}
	return nil
}

// Uninstall removes the release, if it is installed.
func (r *Release) Uninstall() error {
	uninstall := action.NewUninstall(r.helm)
	uninstall.IgnoreNotFound, uninstall.WaitStrategy, uninstall.Timeout = true, kube.HookOnlyStrategy, timeout
	if _, err := uninstall.Run(r.name); err != nil {
		return fmt.Errorf("uninstalling %s/%s: %w", r.namespace, r.name, err)
	}
	return nil
}
