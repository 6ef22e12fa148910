// Package controlplane provides Kubernetes' own programs, built from Go modules.
package controlplane

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"flotilla.dev/flotilla/pkg/localfleet/process"
)

// Copies of tools/controlplane's files, as go:embed cannot reach into another
// module. `make generate` refreshes them.
var (
	//go:embed go.mod.txt
	goMod []byte
	//go:embed go.sum.txt
	goSum []byte
)

const (
	// Version is the version of Kubernetes that is built.
	Version = "v1.37.3"

	assetsVariable   = "KUBEBUILDER_ASSETS"
	ldflags          = "-s -w -X k8s.io/component-base/version.gitVersion=" + Version
	progressInterval = 20 * time.Second
)

// Program is the file name of a control-plane program.
type Program string

// The programs that can be built.
const (
	Etcd              Program = "etcd"
	APIServer         Program = "kube-apiserver"
	ControllerManager Program = "kube-controller-manager"
	Scheduler         Program = "kube-scheduler"
	Kubectl           Program = "kubectl"
	Kwok              Program = "kwok"
)

// All lists every program.
var All = []Program{Etcd, APIServer, ControllerManager, Scheduler, Kubectl, Kwok}

func (p Program) importPath() string {
	switch p {
	case Etcd:
		return "go.etcd.io/etcd/server/v3"
	case Kwok:
		return "sigs.k8s.io/kwok/cmd/kwok"
	default:
		return "k8s.io/kubernetes/cmd/" + string(p)
	}
}

// Find returns the absolute path of each program. One that is neither in
// $KUBEBUILDER_ASSETS nor in the user's cache is first built into the cache.
func Find(ctx context.Context, progress io.Writer, programs ...Program) (map[Program]string, error) {
	assets := os.Getenv(assetsVariable)
	if assets != "" {
		if _, err := os.ReadDir(assets); err != nil {
			return nil, fmt.Errorf("%s must name a directory of control-plane programs, or be unset to have them built: %w", assetsVariable, err)
		}
	}
	paths := map[Program]string{}
	for _, program := range programs {
		path := filepath.Join(assets, string(program))
		var err error
		if assets == "" || !exists(path) {
			if path, err = cached(ctx, progress, program); err != nil {
				return nil, fmt.Errorf("building %s: %w", program, err)
			}
		}
		if paths[program], err = filepath.Abs(path); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func cached(ctx context.Context, progress io.Writer, program Program) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(slices.Concat(goMod, goSum, []byte(ldflags+runtime.GOOS+runtime.GOARCH)))
	dir := filepath.Join(cache, "flotilla", fmt.Sprintf("controlplane-%s-%x", Version, key[:6]))
	path := filepath.Join(dir, string(program))
	if exists(path) {
		return path, nil
	}
	fmt.Fprintf(progress, "Building %s into %s (first use only; this can take minutes)\n", program, dir)
	unlock, err := process.LockDir(ctx, dir)
	if err != nil {
		return "", err
	}
	defer unlock()
	if exists(path) {
		return path, nil
	}
	return path, build(ctx, progress, program, path)
}

// build leaves either a whole program at path, or nothing.
func build(ctx context.Context, progress io.Writer, program Program, path string) error {
	module := path + ".build"
	if err := os.MkdirAll(module, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(module)
	if err := errors.Join(
		os.WriteFile(filepath.Join(module, "go.mod"), goMod, 0o644),
		os.WriteFile(filepath.Join(module, "go.sum"), goSum, 0o644),
	); err != nil {
		return err
	}

	var output strings.Builder
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags", ldflags, "-o", "program", program.importPath())
	cmd.Dir = module
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-mod=readonly",
		"GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH, "GOTMPDIR="+module)
	cmd.Stdout, cmd.Stderr = &output, &output
	// An interrupted build takes its compilers with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	done := make(chan error)
	go func() { done <- cmd.Run() }()
	began, tick := time.Now(), time.Tick(progressInterval)
	for {
		select {
		case <-tick:
			fmt.Fprintf(progress, "  still building %s (%s)\n", program, time.Since(began).Round(time.Second))
		case err := <-done:
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil {
				return fmt.Errorf("%w (this needs Go and a module proxy; or name ready programs in %s)\n%s", err, assetsVariable, &output)
			}
			return os.Rename(filepath.Join(module, "program"), path)
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
