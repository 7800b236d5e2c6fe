package azure

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

func TestReadShowsUserDataAndNeverCustomData(t *testing.T) {
	for name, test := range map[string]struct {
		options azuresim.Options
		want    string
	}{
		"stock VM":    {},
		"in userData": {azuresim.Options{AlsoUserData: true}, payload},
		"China":       {azuresim.Options{AlsoUserData: true, CloudName: "AzureChina"}, payload},
		"Government":  {azuresim.Options{AlsoUserData: true, CloudName: "AzureGovernment"}, payload},
	} {
		t.Run(name, func(t *testing.T) {
			vm := newFixture(t, test.options).read().VM()
			if len(vm.Slots) != 1 || vm.HiddenCopy != "customData" || vm.Stoppable != nil || vm.Status.Power != cloud.Running {
				t.Fatalf("got %+v", vm)
			}
			if s := vm.Slots[0]; string(s.Value) != test.want || s.Name != azuresim.Slot || !s.Shared || len(s.Blank) != 0 {
				t.Errorf("got %+v", s)
			}
		})
	}
}

func TestReadRefusesWhatItCannotProve(t *testing.T) {
	without := func(tag string) func(*fixture) {
		return func(f *fixture) { f.Change(vmName, func(s *azuresim.Settings) { delete(s.Tags, tag) }) }
	}
	inSpec := func(old, replacement string) func(*fixture) {
		return func(f *fixture) { f.ref.Spec = bytes.ReplaceAll(f.ref.Spec, []byte(old), []byte(replacement)) }
	}
	for _, test := range []struct {
		name    string
		arrange func(*fixture)
		kind    cloud.Kind
		text    string
	}{
		{"VM of another cluster", without(clusterTagPrefix + cluster), cloud.IdentityMismatch, clusterTagPrefix},
		{"VM that is no node", without(roleTagPrefix + "node"), cloud.IdentityMismatch, roleTagPrefix},
		{"VM of another Machine", func(f *fixture) { f.ref.Machine = "other" }, cloud.IdentityMismatch, "Machine's name"},
		{"VM in another region", func(f *fixture) { f.ref.ProviderID = "azure:///eastus/" + vmName }, cloud.IdentityMismatch, "eastus"},
		{"deleted VM", func(f *fixture) { f.Delete(vmName) }, cloud.NotFound, "ResourceNotFound"},
		{"provider ID of another cloud", func(f *fixture) { f.ref.ProviderID = "aws:///eu-west-1/i-1" }, cloud.InvalidClass, "provider ID"},
		{"spec that is no JSON", func(f *fixture) { f.ref.Spec = nil }, cloud.InvalidClass, "providerSpec"},
		{"class without a cluster tag", inSpec(clusterTagPrefix, "x"), cloud.InvalidClass, clusterTagPrefix},
		{"group that is a path", inSpec(`"resourceGroup":"`, `"resourceGroup":"../`), cloud.InvalidClass, "resourceGroup"},
		{"unknown cloud", inSpec("AzurePublic", "AzureMoon"), cloud.InvalidClass, "AzureMoon"},
		{"token for the wrong cloud", inSpec("AzurePublic", "azurechina"), cloud.InvalidCredentials, "AADSTS500011"},
		{"missing permission", func(f *fixture) { f.Deny(azuresim.ActionRead) }, cloud.Forbidden, azuresim.ActionRead},
		{"credentials of another subscription", func(f *fixture) {
			other := f.AddSubscription()
			other["subscriptionID"] = f.Credentials()["subscriptionID"]
			f.connect(other)
		}, cloud.Forbidden, azuresim.ActionRead},
		{"empty reply", func(f *fixture) { f.answer(vmName, http.StatusOK, "") }, cloud.Transient, "no VM"},
		{"reply of a proxy", func(f *fixture) { f.answer(vmName, http.StatusOK, "<html>"+canary) }, cloud.Transient, "no answer"},
		{"error page of a proxy", func(f *fixture) { f.answer(vmName, http.StatusBadGateway, "<html>"+canary) }, cloud.Transient, "HTTP 502"},
		{"server that is gone", func(f *fixture) { f.Close() }, cloud.Transient, "no answer"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t, azuresim.Options{AlsoUserData: true})
			test.arrange(f)
			wantError(t, f.tryRead(), test.kind, test.text)
		})
	}
}

func TestTagsMatchInAnyCase(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	f.Change(vmName, func(s *azuresim.Settings) {
		s.Tags = map[string]string{strings.ToUpper(clusterTagPrefix + cluster): "1", roleTagPrefix + "Node": "1"}
	})
	f.must(f.tryRead())
}

func TestSameInstance(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	vm, _ := f.Get(vmName)
	for id, want := range map[string]bool{
		vm.NodeProviderID:                  true,
		strings.ToUpper(vm.NodeProviderID): true,
		vm.MachineProviderID:               true,
		vm.NodeProviderID + "x":            false,
		"":                                 false,
		strings.Replace(vm.NodeProviderID, "resourceGroups/", "resourceGroups/x", 1):                            false,
		strings.Replace(vm.NodeProviderID, "virtualMachines/", "virtualMachineScaleSets/s/virtualMachines/", 1): false,
	} {
		if got := f.driver.SameInstance(f.ref, id); got != want {
			t.Errorf("%q: got %v", id, got)
		}
	}
}

func TestReadAllRidesOutFaultsAndSignsInOnce(t *testing.T) {
	f := newFixture(t, azuresim.Options{AlsoUserData: true})
	refs := make([]cloud.Ref, 40)
	for i := range refs {
		refs[i] = f.create(fmt.Sprint("vm-", i), fmt.Sprint(i))
	}
	f.Delete("vm-7")
	f.inject(azuresim.OpGet, sim.Fault{Fail: sim.Throttle}, sim.Fault{Fail: sim.ServerError}, sim.Fault{DropReply: true})
	got := make([]string, len(refs))
	f.client.ReadAll(t.Context(), refs, func(i int, found cloud.Instance, err error) {
		if got[i] += string(cloud.KindOf(err)); err == nil {
			got[i] += string(found.VM().Slots[0].Value)
		}
	})
	for i := range got {
		want := fmt.Sprint(i)
		if i == 7 {
			want = string(cloud.NotFound)
		}
		if got[i] != want {
			t.Errorf("VM %d: got %q", i, got[i])
		}
	}
	if n := f.count(azuresim.OpToken); n != 1 {
		t.Errorf("signed in %d times", n)
	}
}
