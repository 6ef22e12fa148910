//go:build !linux

package process

import "syscall"

// Only Linux has a parent-death signal. Elsewhere the child stays in its
// parent's process group, so that at least a Ctrl-C reaches it.
func dieWithParent() *syscall.SysProcAttr {
	return nil
}
