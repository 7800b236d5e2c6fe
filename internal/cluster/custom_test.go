package cluster

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
)

const oddList = `{"apiVersion":"v1alpha1","items":[
	{"metadata":{"name":"odd"},"spec":{"nodeTemplate":{"metadata":{"labels":{"tier":1}}},"providerID":"after the flaw"}},
	{"metadata":{"name":"plain"},"spec":{"nodeTemplate":{"metadata":{"creationTimestamp":"never"}}}}
	],"metadata":{"continue":"more","resourceVersion":"7"}}`

func decodeMachines(text string) (*page[view.Machine], error) {
	return decodePage[view.MachineJSON, view.Machine](json.NewDecoder(strings.NewReader(text)))
}

func TestMistypedValueIsOnlyItsObjectsFlaw(t *testing.T) {
	p, err := decodeMachines(oddList)
	if err != nil || len(p.items) != 2 || p.Continue != "more" || p.ResourceVersion != "7" {
		t.Fatalf("got %+v, %v", p, err)
	}
	const want = "Machine odd cannot be read: spec.nodeTemplate.metadata.labels has a value of the wrong type (number)"
	if odd := p.items[0].View; odd.Flaw == nil || odd.Flaw.Error() != want || odd.ProviderID != "after the flaw" {
		t.Errorf("got %+v", odd)
	}
	if flaw := p.items[1].View.Flaw; flaw != nil {
		t.Errorf("the next Machine has the flaw %v", flaw)
	}
}

func TestListThatIsCutShortIsRefused(t *testing.T) {
	for length := range len(oddList) {
		if p, err := decodeMachines(oddList[:length]); err == nil {
			t.Fatalf("%d bytes passed for a list of %d Machines", length, len(p.items))
		}
	}
}

func FuzzPage(f *testing.F) {
	f.Add(oddList)
	f.Add(`{"items":null}`)
	f.Fuzz(func(t *testing.T, text string) {
		p, err := decodeMachines(text)
		if err != nil {
			return
		}
		for _, item := range p.items {
			if item.View == nil || item.View.NamespacedName != item.Key {
				t.Errorf("got the item %+v", item)
			}
		}
	})
}
