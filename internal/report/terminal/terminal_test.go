package terminal

import (
	"strings"
	"testing"
)

func TestRedrawKeepsToTheScreen(t *testing.T) {
	plain := strings.NewReplacer("\x1b[H", "", "\x1b[K", "", "\x1b[J", "")
	const text = "1\n2\n3\n4\n5\n"
	for height, want := range map[int]string{6: text, 5: "1\n2\n3\n... and 2 more lines\n", 1: "... and 5 more lines\n"} {
		if got := plain.Replace(Redraw(text, height)); got != want {
			t.Errorf("%d lines: got %q, want %q", height, got, want)
		}
	}
}
