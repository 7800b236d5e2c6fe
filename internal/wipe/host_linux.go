package wipe

import (
	"context"
	"errors"
	"os/exec"
	"syscall"
)

// Run changes into root and runs the script with the shell there, since our image has none.
func Run(ctx context.Context, root string) (Verdict, error) {
	shell := exec.CommandContext(ctx, "/bin/sh", "-c", Script)
	shell.SysProcAttr, shell.Dir = &syscall.SysProcAttr{Chroot: root}, "/"
	shell.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	output, err := shell.Output()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		return NoShell, err
	}
	return ParseVerdict(string(output)), nil
}
