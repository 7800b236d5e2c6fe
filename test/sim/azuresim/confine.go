package azuresim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

// preamble is the one place where a script may name the root. Without it the
// script has only relative paths, which resolve under its working directory.
const preamble = "#!/bin/sh\nset -eu\ncd /\n"

// escape matches what could lead out of the working directory: a slash that does
// not continue a relative path, a parent, a home, a cd, or unset variables.
var escape = regexp.MustCompile(`(?m)(^|\W)/|\.\.|(^|[\s=:])~|\b(cd|eval)\b|set \+\w*u`)

// slashClasses hides the two ways in which a script's regular expressions may name a slash.
var slashClasses = strings.NewReplacer("[/]", "x", "[^/>]", "x")

// confine returns the script without its change to the real root, or refuses it.
// It guards this machine against a mistake in the script, not against malice.
func confine(script string) (string, error) {
	rest, ok := strings.CutPrefix(script, preamble)
	if !ok {
		return "", fmt.Errorf("the script must begin with %q", preamble)
	}
	if found := escape.FindString(slashClasses.Replace(rest)); found != "" {
		return "", fmt.Errorf("the script could leave its root at %q", found)
	}
	return "set -eu\n" + rest, nil
}

// RunConfined runs a script with root as its working directory, if it cannot leave that. It needs no privilege.
func RunConfined(ctx context.Context, root, script string) (stdout string, err error) {
	if script, err = confine(script); err != nil {
		return "", err
	}
	stdout, _ = shell(ctx, root, script)
	return stdout, nil
}

// shell runs a confined script in root, which must be a directory.
func shell(ctx context.Context, root, script string) (stdout, stderr string) {
	if root == "" {
		return "", "the disk is gone"
	}
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(ctx, "sh", "-c", script)
	cmd.Dir, cmd.Stdout, cmd.Stderr = root, &out, &errOut
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + root}
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return "", err.Error()
	}
	return out.String(), errOut.String()
}
