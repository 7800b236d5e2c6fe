package cluster

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

func TestStoreNeverGoesBack(t *testing.T) {
	var told []string
	store := Store[string]{OnChange: func(_, after *string) { told = append(told, ptr.Deref(after, "gone")) }}
	key := types.NamespacedName{Name: "a"}
	item := func(version, view string) Item[string] { return Item[string]{key, version, &view} }

	store.replace([]Item[string]{item("8", "listed")}, nil)
	store.Put(item("9", "listed"))
	store.Advance("9", item("11", "our write"))
	store.Put(item("10", "a late event"))
	if got := *store.Get(key); got != "our write" {
		t.Errorf("got %q after a late event", got)
	}
	store.Put(item("12", "changed"))
	store.remove(item("13", "changed"))
	if store.Advance("12", item("14", "our write")) || store.Get(key) != nil {
		t.Error("a write brought a deleted item back")
	}
	if want := []string{"listed", "changed", "gone"}; !slices.Equal(told, want) {
		t.Errorf("told of %q, want %q", told, want)
	}
}
