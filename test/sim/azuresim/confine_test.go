package azuresim

import (
	"strings"
	"testing"
)

// These scripts are only judged, never run.
func TestConfineRefusesAScriptThatCouldLeaveItsRoot(t *testing.T) {
	for name, script := range map[string]string{
		"no preamble":        "ls var/lib",
		"absolute path":      preamble + "ls /var/lib",
		"quoted path":        preamble + `ls "/var/lib"`,
		"assigned path":      preamble + "dir=/run",
		"redirection":        preamble + "wc </run/x",
		"path on a new line": preamble + "/bin/true",
		"optional prefix":    preamble + "ls ${root:-}/run",
		"parent":             preamble + "ls var/../..",
		"home":               preamble + "ls ~root",
		"second cd":          preamble + "cd",
		"unset variables":    preamble + "set +u",
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := confine(script); err == nil {
				t.Errorf("accepted %q", script)
			}
		})
	}
}

func TestAConfinedScriptRunsInItsRoot(t *testing.T) {
	script, err := confine(preamble + "pwd -P")
	if err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	if stdout, stderr := shell(t.Context(), root, script); !strings.HasSuffix(stdout, root+"\n") {
		t.Errorf("ran in %q (%s), not in %s", stdout, stderr, root)
	}
	if stdout, _ := shell(t.Context(), "", script); stdout != "" {
		t.Errorf("without a root, ran in %q", stdout)
	}
}
