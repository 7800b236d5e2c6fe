package view

import "testing"

func TestLinked(t *testing.T) {
	for _, c := range []struct {
		name    string
		machine Machine
		set     *Set
		want    string
	}{
		{"the owner wins over the label", Machine{Set: "web-1a2b3", NameLabel: "app"}, &Set{Deployment: "web"}, "web"},
		{"a set with no owner leaves the label", Machine{Set: "web-1a2b3", NameLabel: "app"}, &Set{}, "app"},
		{"a set with no owner, and no label", Machine{Set: "web-1a2b3"}, &Set{}, ""},
		{"an unseen set leaves the label", Machine{Set: "web-1a2b3", NameLabel: "app"}, nil, "app"},
		{"an unseen set, and no label", Machine{Set: "web-z1-1a2b3"}, nil, "web-z1"},
		{"a Machine on its own", Machine{}, nil, ""},
	} {
		if got := c.machine.Linked(c.set).Deployment; got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
