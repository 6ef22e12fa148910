package rig

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"flotilla.dev/flotilla/pkg/localfleet/process"
)

// Build builds commands of cmd/ and returns their directory. All test packages
// share it, so Go links a command again only when its source has changed.
func Build(commands ...string) (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	dir := filepath.Join(root, "bin", "rig")
	unlock, err := process.LockDir(context.Background(), dir)
	if err != nil {
		return "", err
	}
	defer unlock()
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir+"/")
	build.Dir = root
	for _, command := range commands {
		build.Args = append(build.Args, "./cmd/"+command)
	}
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", strings.Join(commands, ", "), err, output)
	}
	return dir, nil
}
