package rig

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"flotilla.dev/flotilla/pkg/localfleet/process"
)

// Etcd is the URL of the cluster's etcd.
func (c *Cluster) Etcd() string { return strings.TrimSuffix(c.Local.Etcd.HealthURL, "/health") }

func (c *Cluster) etcdData() string { return filepath.Join(c.Local.Dir, "etcd") }
func (c *Cluster) backup() string   { return filepath.Join(c.Local.Dir, "etcd-backup") }

// Backup takes a snapshot of etcd's disk while the cluster runs, in place of the last.
func (c *Cluster) Backup() error {
	thaw, err := Freeze(c.Local.Etcd.Process)
	if err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(c.backup()), os.CopyFS(c.backup(), os.DirFS(c.etcdData())), thaw())
}

// Restore stops the cluster and puts the backup in the place of its data. Start resumes it.
func (c *Cluster) Restore() error {
	if err := c.Stop(); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(c.etcdData()), os.Rename(c.backup(), c.etcdData()))
}

// Freeze pauses a process of the rig's until thaw is called.
func Freeze(p process.Process) (thaw func() error, err error) {
	pid, err := p.PID()
	if err != nil || !p.Running() {
		return nil, errors.Join(errors.New(p.Name+" is not running"), err)
	}
	return func() error { return syscall.Kill(pid, syscall.SIGCONT) }, syscall.Kill(pid, syscall.SIGSTOP)
}
