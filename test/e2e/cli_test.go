package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"flotilla.dev/flotilla/test/rig"
)

var cliDir = sync.OnceValues(func() (string, error) { return rig.Build("kubectl-fleet") })

// cliResult is how a run of the plugin ended.
type cliResult struct {
	Stdout, Stderr string
	Code           int
}

// cliCommand prepares the built plugin, with the hub admin's kubeconfig in its environment.
func cliCommand(args ...string) *exec.Cmd {
	GinkgoHelper()
	cmd := exec.Command(filepath.Join(must(cliDir()), "kubectl-fleet"), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+hub.Kubeconfig, "KUBECACHEDIR="+GinkgoT().TempDir())
	return cmd
}

// cli runs `kubectl fleet`.
func cli(args ...string) cliResult {
	GinkgoHelper()
	return cliWithInput("", args...)
}

func cliWithInput(stdin string, args ...string) cliResult {
	GinkgoHelper()
	var stdout, stderr strings.Builder
	cmd := cliCommand(append([]string{"--timeout=" + cmp.Or(os.Getenv("E2E_PATIENCE"), "1m")}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	Expect(cmd.ProcessState).NotTo(BeNil(), "starting the plugin: %v", err)
	GinkgoWriter.Printf("$ kubectl fleet %s\n%s%s", strings.Join(args, " "), &stdout, &stderr)
	return cliResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
