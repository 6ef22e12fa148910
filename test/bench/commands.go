package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// commands times kubectl-fleet as a user runs it. The first call of each also fills its cache of discovery.
func (b *bench) commands() {
	program, err := filepath.Abs(filepath.Join(b.agents, "kubectl-fleet"))
	b.check(err)
	name := b.placed.names[len(b.placed.names)-1]
	edit := fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s}, data: {text: edited}}`, name, appName)
	relabel := fmt.Sprintf(`{apiVersion: cluster.kubernetes-fleet.io/v1, kind: MemberCluster, metadata: {name: %s, labels: {ring: canary}}}`, simulatedName(0))
	for _, c := range []struct{ about, args, input string }{
		{"status", "status", ""},
		{"status PLACEMENT", "status " + name, ""},
		{"explain PLACEMENT", "explain " + name, ""},
		{"plan, for an edited ConfigMap", "plan -f -", edit},
		{"plan, for a cluster's new label", "plan -f -", relabel},
	} {
		b.medianRow("kubectl fleet "+c.about, b.sample(b.sampleCount(3), func(int) {
			command := exec.CommandContext(b.ctx, program, strings.Fields(c.args)...)
			command.Env = []string{"KUBECONFIG=" + b.local.Clusters[0].Kubeconfig, "HOME=" + b.local.Dir}
			command.Stdin = strings.NewReader(c.input)
			out, err := command.CombinedOutput()
			// With 1, plan says that there are changes.
			if exit, exited := errors.AsType[*exec.ExitError](err); err != nil && (!exited || exit.ExitCode() != 1 || c.input == "") {
				b.fail(fmt.Errorf("kubectl fleet %s: %w: %s", c.args, err, out))
			}
		}), 3)
	}
}
