//go:build !linux

package sandbox

import "syscall"

// Without a parent-death signal, children stay in our process group, where Ctrl-C reaches them.
func childAttributes() *syscall.SysProcAttr { return nil }
