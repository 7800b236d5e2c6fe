package kube

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

func TestTableNeverGoesBack(t *testing.T) {
	var told []string
	table := Table[string]{OnChange: func(_, after *string) { told = append(told, ptr.Deref(after, "gone")) }}
	key := types.NamespacedName{Name: "a"}
	row := func(version, view string) Row[string] { return Row[string]{key, version, &view} }

	table.replace([]Row[string]{row("8", "listed")})
	table.Put(row("9", "listed"))
	table.Advance("9", row("11", "our write"))
	table.Put(row("10", "a late event"))
	if got := *table.Get(key); got != "our write" {
		t.Errorf("got %q after a late event", got)
	}
	table.Put(row("12", "changed"))
	table.remove(row("13", "changed"))
	if table.Advance("12", row("14", "our write")) || table.Get(key) != nil {
		t.Error("a write brought a deleted row back")
	}
	if want := []string{"listed", "changed", "gone"}; !slices.Equal(told, want) {
		t.Errorf("told of %q, want %q", told, want)
	}
}
