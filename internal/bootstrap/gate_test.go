package bootstrap

import (
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
)

func TestStartupTaintThatCouldNeverMatchIsRefused(t *testing.T) {
	for _, bad := range []string{"", " ", "key=value", "key:NoSchedule", "a*b", "two keys"} {
		if _, err := ParseStartupTaints([]string{bad}); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzAcceptedStartupTaintMatchesItsKey(f *testing.F) {
	f.Add(" Example.com/Warming\r\n")
	f.Add("example.com/*")
	f.Fuzz(func(t *testing.T, text string) {
		patterns, err := ParseStartupTaints([]string{text})
		key := strings.TrimSuffix(strings.TrimSpace(text), "*")
		if err != nil || key == unschedulableTaint {
			return
		}
		if (Gate{StartupTaints: patterns}).Up(&view.Node{Ready: true, Taints: []view.Taint{{Key: key}}}) {
			t.Errorf("%q does not match the taint %q", text, key)
		}
	})
}
