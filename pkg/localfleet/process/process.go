// Package process runs servers that may outlive the program that started them.
//
// A process inherits a lock on its pid file, which the kernel releases when it
// dies. So a pid is trusted only while its file is locked, and a stale file or
// a reused pid never gets a stranger signalled.
package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	pollInterval = 20 * time.Millisecond
	killTimeout  = 30 * time.Second
	tailLines    = 15
)

// Process describes a server, running or not.
type Process struct {
	Name    string
	Command []string
	// Env is added to the starter's environment.
	Env     []string `json:",omitempty"`
	Log     string
	PIDFile string
	// Grace is how long it gets to handle SIGTERM. With none, it is killed at once.
	Grace time.Duration
	// Attached makes it die with the program that started it (on Linux).
	Attached bool
}

// Start starts the process unless it is running. Callers must not start or
// stop the same process concurrently.
func (p Process) Start() error {
	if p.Running() {
		return nil
	}
	pidFile, err := os.Create(p.PIDFile)
	if err != nil {
		return err
	}
	defer pidFile.Close()
	if err := syscall.Flock(int(pidFile.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", p.PIDFile, err)
	}
	log, err := os.OpenFile(p.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(p.Command[0], p.Command[1:]...)
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{pidFile}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if p.Attached {
		cmd.SysProcAttr = dieWithParent()
	}
	started := make(chan error)
	go func() {
		// The parent-death signal fires when the starting thread ends, so
		// that thread is held for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Only to reap it: its log says why it ended.
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("starting %s: %w", p.Name, err)
	}
	if _, err := pidFile.WriteString(strconv.Itoa(cmd.Process.Pid)); err != nil {
		return errors.Join(err, cmd.Process.Kill())
	}
	return nil
}

// Running reports whether the process is alive.
func (p Process) Running() bool {
	pidFile, err := os.Open(p.PIDFile)
	if err != nil {
		return false
	}
	defer pidFile.Close()
	return errors.Is(syscall.Flock(int(pidFile.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// Exited reports whether the process ended without having been stopped.
func (p Process) Exited() bool {
	_, err := os.Stat(p.PIDFile)
	return err == nil && !p.Running()
}

// PID returns the id under which the process was last started.
func (p Process) PID() (int, error) {
	text, err := os.ReadFile(p.PIDFile)
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil || pid <= 0 {
		return 0, fmt.Errorf("%s holds no process id", p.PIDFile)
	}
	return pid, nil
}

// Stop ends the process, if it is running, and waits until it has gone.
func (p Process) Stop() error {
	if p.Grace == 0 || p.end(syscall.SIGTERM, p.Grace) != nil {
		if err := p.end(syscall.SIGKILL, killTimeout); err != nil {
			return fmt.Errorf("stopping %s: %w", p.Name, err)
		}
	}
	if err := os.Remove(p.PIDFile); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (p Process) end(signal syscall.Signal, timeout time.Duration) error {
	if !p.Running() {
		return nil
	}
	pid, err := p.PID()
	if err != nil {
		return err
	}
	if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return wait.PollUntilContextTimeout(context.Background(), pollInterval, timeout, true,
		func(context.Context) (bool, error) { return !p.Running(), nil })
}

// LogTail names the log and quotes its last lines, for an error message.
func (p Process) LogTail() string {
	text, err := os.ReadFile(p.Log)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return p.Log + " ends with:\n  " + strings.Join(lines[max(0, len(lines)-tailLines):], "\n  ")
}
