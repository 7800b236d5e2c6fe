package sandbox

import (
	"context"
	_ "embed" // for the runtime's script
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/wipe"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

//go:embed container.sh
var containerScript string

func containerCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "unshare", append([]string{"--user", "--map-root-user", "--mount", "sh", "-c", containerScript, "sh"}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	return cmd
}

// UserNamespaces reports whether this system lets us make a container. Ubuntu 24.04 and Docker do not by default.
var UserNamespaces = sync.OnceValue(func() bool {
	dir, err := os.MkdirTemp("", "sandbox-probe-")
	if err == nil {
		err = containerCommand(context.Background(), dir, dir, "-all", "--", "true").Run()
		_ = os.RemoveAll(dir) // a leftover temporary folder harms nobody
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "sandbox: no user namespace (%v), so a node runs the wipe script in its folder, without the pod's command\n", err)
	}
	return err == nil
})

// RunInitContainer runs the pod's init container, which is the binary, on a node's disk
// with the container's mounts and capabilities. It returns the exit code and the termination message.
func RunInitContainer(ctx context.Context, disk string, pod corev1.PodSpec) (code int, message string, err error) {
	if !UserNamespaces() {
		return runWipeScript(ctx, disk)
	}
	binary, err := Binary()
	if err != nil {
		return 0, "", err
	}
	rootfs, err := os.MkdirTemp("", "sandbox-container-")
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = os.RemoveAll(rootfs) }() // the mounts ended with the namespace
	container := pod.InitContainers[0]
	if err := WriteFile(rootfs, container.TerminationMessagePath, ""); err != nil {
		return 0, "", err
	}

	capabilities := "-all"
	for _, capability := range container.SecurityContext.Capabilities.Add {
		capabilities += ",+" + strings.ToLower(string(capability))
	}
	args := []string{disk, rootfs, capabilities}
	for _, mount := range container.VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		args = append(args, volume.HostPath.Path, mount.MountPath, map[bool]string{true: "ro", false: "rw"}[mount.ReadOnly])
	}
	args = append(args, "--", binary)
	for _, arg := range container.Args {
		// The binary keeps this system's root, so each path must lead into the container's.
		if filepath.IsAbs(arg) {
			arg = filepath.Join(rootfs, arg)
		}
		args = append(args, arg)
	}
	cmd := containerCommand(ctx, args...)
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return 0, "", err
	}
	written, err := os.ReadFile(filepath.Join(rootfs, container.TerminationMessagePath))
	return cmd.ProcessState.ExitCode(), string(written), err
}

func runWipeScript(ctx context.Context, disk string) (code int, message string, err error) {
	output, err := azuresim.RunConfined(ctx, disk, wipe.Script)
	verdict := wipe.ParseVerdict(output)
	if !verdict.Clean() {
		code = 2
	}
	return code, string(verdict) + "\n", err
}
