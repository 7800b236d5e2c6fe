package wipe

import (
	"regexp"
	"strings"
	"testing"
)

func TestEveryVerdictOfTheScriptIsKnown(t *testing.T) {
	found := regexp.MustCompile(`(?:verdict ([a-z-]+) 1|result=([a-z-]+))`).FindAllStringSubmatch(Script, -1)
	if len(found) == 0 {
		t.Fatal("the script has no verdicts")
	}
	for _, match := range found {
		if verdict := ParseVerdict("userdata-scrubber: " + match[1] + match[2] + "\r\n"); verdict == Unconfirmed || verdict.Clean() != (match[2] != "") {
			t.Errorf("%q is read as %q", match[0], verdict)
		}
	}
}

func TestARootWithoutAShellIsNeverClean(t *testing.T) {
	if verdict, err := Run(t.Context(), t.TempDir()); verdict != NoShell || err == nil {
		t.Errorf("got %q, %v", verdict, err)
	}
}

func FuzzParseVerdict(f *testing.F) {
	for _, output := range []string{"", string(Wiped), string(Wiped) + "\nmore", "echo " + string(Wiped), string(Busy) + "\n" + string(NoCopies) + "\n"} {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		verdict := ParseVerdict(output)
		if verdict.Meaning() == "" || verdict.Clean() && !strings.HasSuffix("\n"+strings.TrimSpace(output), "\n"+string(verdict)) {
			t.Errorf("%q is read as %q", output, verdict)
		}
	})
}
