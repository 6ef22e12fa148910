package process

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"testing"

	. "github.com/onsi/gomega"
)

const parentVariable = "PROCESS_TEST_PARENT_DIR"

func children(dir string) (attached, detached Process) {
	attached, detached = shell(dir, "exec sleep 600"), shell(dir, "exec sleep 600")
	attached.Attached = true
	attached.PIDFile += "-attached"
	return attached, detached
}

func TestOnlyAttachedChildrenDieWithTheirParent(t *testing.T) {
	g := NewWithT(t)
	if dir := os.Getenv(parentVariable); dir != "" {
		attached, detached := children(dir)
		g.Expect(attached.Start()).To(Succeed())
		g.Expect(detached.Start()).To(Succeed())
		return
	}
	dir := t.TempDir()
	attached, detached := children(dir)
	t.Cleanup(func() { g.Expect(errors.Join(attached.Stop(), detached.Stop())).To(Succeed()) })
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), parentVariable+"="+dir)
	g.Expect(parent.Run()).To(Succeed())

	g.Eventually(attached.Exited, patience).Should(BeTrue())
	g.Expect(detached.Running()).To(BeTrue())
}

func TestAttachedChildOutlivesTheCallersThread(t *testing.T) {
	g := NewWithT(t)
	attached, _ := children(t.TempDir())
	t.Cleanup(func() { g.Expect(attached.Stop()).To(Succeed()) })
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with this goroutine.
		started <- attached.Start()
	}()
	g.Expect(<-started).To(Succeed())
	g.Consistently(attached.Running).Should(BeTrue())
}
