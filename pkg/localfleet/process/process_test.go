package process

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

const patience = time.Minute

func shell(dir, script string) Process {
	return Process{
		Name:    "script",
		Command: []string{"sh", "-c", script},
		Log:     filepath.Join(dir, "log"),
		PIDFile: filepath.Join(dir, "pid"),
	}
}

func TestStop(t *testing.T) {
	tests := map[string]struct {
		onTerm      string
		grace       time.Duration
		wantGoodbye bool
	}{
		"lets it handle SIGTERM":         {onTerm: "echo goodbye; exit", grace: patience, wantGoodbye: true},
		"kills it after the grace":       {onTerm: "", grace: 50 * time.Millisecond},
		"kills it at once with no grace": {onTerm: "echo goodbye; exit"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			p := shell(t.TempDir(), "trap '"+tc.onTerm+"' TERM; echo hello; while :; do sleep 0.05; done")
			p.Grace, p.Attached = tc.grace, true
			g.Expect(p.Start()).To(Succeed())
			g.Eventually(p.LogTail, patience).Should(HaveSuffix("hello"))
			pid, err := p.PID()
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(p.Start()).To(Succeed())
			g.Expect(p.PID()).To(Equal(pid), "starting a running process does nothing")

			g.Expect(p.Stop()).To(Succeed())
			g.Eventually(func() error { return syscall.Kill(pid, 0) }, patience).Should(MatchError(syscall.ESRCH))
			g.Expect(p.Exited()).To(BeFalse(), "it was stopped")
			g.Expect(strings.HasSuffix(p.LogTail(), "goodbye")).To(Equal(tc.wantGoodbye))
		})
	}
}

func TestExitIsNoticed(t *testing.T) {
	g := NewWithT(t)
	p := shell(t.TempDir(), "echo the cause >&2; exit 1")
	g.Expect(p.Exited()).To(BeFalse(), "it never ran")
	g.Expect(p.Start()).To(Succeed())
	g.Eventually(p.Exited, patience).Should(BeTrue())
	g.Expect(p.LogTail()).To(HaveSuffix("the cause"))
}

func TestReusedPIDIsNotSignalled(t *testing.T) {
	g := NewWithT(t)
	stranger := exec.Command("cat")
	input, err := stranger.StdinPipe()
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(stranger.Start()).To(Succeed())
	p := shell(t.TempDir(), "")
	g.Expect(os.WriteFile(p.PIDFile, []byte(strconv.Itoa(stranger.Process.Pid)), 0o600)).To(Succeed())

	g.Expect(p.Running()).To(BeFalse())
	g.Expect(p.Stop()).To(Succeed())

	g.Expect(input.Close()).To(Succeed())
	g.Expect(stranger.Wait()).To(Succeed(), "it should end by itself")
}

func TestLockDir(t *testing.T) {
	g := NewWithT(t)
	dir := filepath.Join(t.TempDir(), "new")
	unlock, err := LockDir(t.Context(), dir)
	g.Expect(err).NotTo(HaveOccurred())

	brief, cancel := context.WithTimeout(t.Context(), 3*pollInterval)
	defer cancel()
	g.Expect(LockDir(brief, dir)).Error().To(MatchError(context.DeadlineExceeded))

	unlock()
	unlock, err = LockDir(t.Context(), dir)
	g.Expect(err).NotTo(HaveOccurred())
	unlock()
}
