package controlplane

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
)

// fakeGo gives the test an empty cache, and a go command that records the
// package it is asked for, writes its output and then runs script.
func fakeGo(t *testing.T, script string) (built func() []string) {
	t.Helper()
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv(assetsVariable, "")
	t.Setenv("PATH", home+string(os.PathListSeparator)+os.Getenv("PATH"))
	command := "#!/bin/sh\nfor last; do :; done\ncp go.mod program\necho $last >> \"$HOME/built\"\n" + script
	NewWithT(t).Expect(os.WriteFile(filepath.Join(home, "go"), []byte(command), 0o700)).To(Succeed())
	return func() []string {
		record, _ := os.ReadFile(filepath.Join(home, "built"))
		return strings.Fields(string(record))
	}
}

func TestConcurrentCallersBuildOnce(t *testing.T) {
	g := NewWithT(t)
	built := fakeGo(t, "")
	var callers errgroup.Group
	for range 4 {
		callers.Go(func() error {
			_, err := Find(t.Context(), io.Discard, Etcd)
			return err
		})
	}
	g.Expect(callers.Wait()).To(Succeed())

	var progress strings.Builder
	paths, err := Find(t.Context(), &progress, Etcd)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(os.ReadFile(paths[Etcd])).To(Equal(goMod))
	g.Expect(built()).To(ConsistOf("go.etcd.io/etcd/server/v3"))
	g.Expect(progress.String()).To(BeEmpty())
}

func TestOnlyWhatTheAssetsLackIsBuilt(t *testing.T) {
	g := NewWithT(t)
	built := fakeGo(t, "")
	ready := filepath.Join(t.TempDir(), "etcd")
	g.Expect(os.WriteFile(ready, nil, 0o700)).To(Succeed())
	t.Setenv(assetsVariable, filepath.Dir(ready))

	var progress strings.Builder
	g.Expect(Find(t.Context(), &progress, Etcd, Kwok)).To(HaveKeyWithValue(Etcd, ready))
	g.Expect(built()).To(ConsistOf("sigs.k8s.io/kwok/cmd/kwok"))
	g.Expect(progress.String()).To(HavePrefix("Building kwok"))

	t.Setenv(assetsVariable, ready+"-typo")
	g.Expect(Find(t.Context(), io.Discard, Etcd)).Error().To(MatchError(ContainSubstring(assetsVariable + " must name a directory")))
}

func TestFailedBuildIsNotCached(t *testing.T) {
	g := NewWithT(t)
	built := fakeGo(t, "echo no proxy >&2; exit 1")
	for range 2 {
		g.Expect(Find(t.Context(), io.Discard, Etcd)).Error().To(MatchError(ContainSubstring("no proxy")))
	}
	g.Expect(built()).To(HaveLen(2))
}

func TestInterruptedBuildEndsItsCompilers(t *testing.T) {
	g := NewWithT(t)
	// Find waits for whatever holds the build's output, as this child does.
	built := fakeGo(t, "sleep 600 & wait")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	done := make(chan error, 1)
	go func() {
		_, err := Find(ctx, io.Discard, Etcd)
		done <- err
	}()
	g.Eventually(built, time.Minute).Should(HaveLen(1))
	interrupt()
	g.Eventually(done, time.Minute).Should(Receive(MatchError(context.Canceled)))
}
