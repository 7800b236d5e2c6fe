package aws

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

func TestReadCostsTwoCallsOnceTheTypeIsKnown(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	f.read()
	vm := f.read().VM()
	if len(vm.Slots) != 1 || string(vm.Slots[0].Value) != payload || vm.Stoppable == nil || vm.Status.Power != cloud.Running || vm.Status.LaunchedAt.IsZero() {
		t.Errorf("read %+v", vm)
	}
	if calls := f.Gate().Calls(); len(calls) != 5 || f.count("DescribeInstanceTypes") != 1 {
		t.Errorf("called %v", calls)
	}
}

func TestUserDataOfAnUnprovenVMIsNotRead(t *testing.T) {
	for name, tc := range map[string]struct {
		spoil func(*fixture)
		want  cloud.Kind
	}{
		"another name":    {func(f *fixture) { f.ref.Machine = "worker-2" }, cloud.IdentityMismatch},
		"another cluster": {func(f *fixture) { f.ref.Spec = f.ProviderSpec("shoot--b") }, cloud.IdentityMismatch},
		"one of two cluster tags": {func(f *fixture) {
			f.ref.Spec = []byte(`{"tags":{"kubernetes.io/cluster/shoot--a":"1","kubernetes.io/cluster/shoot--b":"1"}}`)
		}, cloud.IdentityMismatch},
		"no role tag": {func(f *fixture) {
			f.Set(vmName, func(s *awssim.Settings) { delete(s.Tags, "kubernetes.io/role/node") })
		}, cloud.IdentityMismatch},
		"a class with no cluster": {func(f *fixture) { f.ref.Spec = []byte(`{"tags":{"kubernetes.io/role/node":"1"}}`) }, cloud.InvalidClass},
		"a broken class":          {func(f *fixture) { f.ref.Spec = []byte(`{"tags":[]}`) }, cloud.InvalidClass},
		"a host in the region":    {func(f *fixture) { f.ref.ProviderID = "aws:///example.com#/i-0123456789abcdef0" }, cloud.InvalidClass},
		"another region":          {func(f *fixture) { f.ref.ProviderID = "aws:///us-east-1/" + f.ref.ProviderID[len("aws:///eu-west-1/"):] }, cloud.NotFound},
		"terminated":              {func(f *fixture) { f.Terminate(vmName) }, cloud.NotFound},
		"not visible yet":         {func(f *fixture) { f.Set(vmName, func(s *awssim.Settings) { s.Hidden = true }) }, cloud.NotFound},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, awssim.Options{})
			tc.spoil(f)
			_, err := f.client.Read(t.Context(), f.ref)
			wantKind(t, err, tc.want)
			wantKind(t, f.readAll([]cloud.Ref{f.ref})[0], tc.want)
			if f.count("DescribeInstanceAttribute") > 0 {
				t.Error("the userdata was read")
			}
		})
	}
}

func TestHazards(t *testing.T) {
	type settings = awssim.Settings
	for name, tc := range map[string]struct {
		set  func(*settings)
		want []cloud.HazardKind
	}{
		"none":                    {func(*settings) {}, nil},
		"spot":                    {func(s *settings) { s.Lifecycle = "spot" }, []cloud.HazardKind{cloud.SpotInstance}},
		"capacity block":          {func(s *settings) { s.Lifecycle = "capacity-block" }, []cloud.HazardKind{cloud.MayNotStart}},
		"instance store root":     {func(s *settings) { s.InstanceStoreRoot = true }, []cloud.HazardKind{cloud.MayNotStart}},
		"local disks":             {func(s *settings) { s.Type = awssim.LocalDiskType }, []cloud.HazardKind{cloud.LocalDisks}},
		"bare metal":              {func(s *settings) { s.Type = awssim.BareMetalType }, []cloud.HazardKind{cloud.SlowBoot}},
		"unknown type":            {func(s *settings) { s.Type = "x9.new" }, []cloud.HazardKind{cloud.MayNotStart}},
		"placement group":         {func(s *settings) { s.PlacementGroup = "close" }, []cloud.HazardKind{cloud.MayNotStart}},
		"SEV-SNP":                 {func(s *settings) { s.SevSnp = true }, []cloud.HazardKind{cloud.MayNotStart}},
		"reserved capacity only":  {func(s *settings) { s.ReservationPreference = "capacity-reservations-only" }, []cloud.HazardKind{cloud.MayNotStart}},
		"active reservation":      {func(s *settings) { s.Reservation = "cr-active" }, nil},
		"cancelled reservation":   {func(s *settings) { s.Reservation = "cr-cancelled" }, []cloud.HazardKind{cloud.MayNotStart}},
		"ending reservation":      {func(s *settings) { s.Reservation = "cr-ending" }, []cloud.HazardKind{cloud.MayNotStart}},
		"interruptible":           {func(s *settings) { s.Reservation = "cr-lent" }, []cloud.HazardKind{cloud.MayNotStart}},
		"vanished reservation":    {func(s *settings) { s.Reservation = "cr-gone" }, []cloud.HazardKind{cloud.MayNotStart}},
		"standard T3 on a host":   {func(s *settings) { s.Type, s.Tenancy = awssim.BurstableType, "host" }, nil},
		"unlimited T3":            {func(s *settings) { s.Type, s.UnlimitedCredits = awssim.BurstableType, true }, nil},
		"unlimited T3 on a host":  {func(s *settings) { s.Type, s.Tenancy, s.UnlimitedCredits = awssim.BurstableType, "host", true }, []cloud.HazardKind{cloud.MayNotStart}},
		"protected, and spot too": {func(s *settings) { s.StopProtected, s.Lifecycle = true, "spot" }, []cloud.HazardKind{cloud.SpotInstance, cloud.StopProtected}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, awssim.Options{})
			f.SetReservation("cr-active", awssim.Reservation{State: "active", Ends: time.Now().Add(24 * time.Hour)})
			f.SetReservation("cr-cancelled", awssim.Reservation{State: "cancelled"})
			f.SetReservation("cr-ending", awssim.Reservation{State: "active", Ends: time.Now().Add(time.Minute)})
			f.SetReservation("cr-lent", awssim.Reservation{State: "active", Interruptible: true})
			f.Set(vmName, tc.set)
			found := f.read()
			more, err := found.MoreHazards(t.Context())
			wantKind(t, err, "")
			var got []cloud.HazardKind
			for _, hazard := range slices.Concat(found.VM().Hazards, more) {
				got = append(got, hazard.Kind)
				if hazard.Detail == "" || (hazard.Kind == cloud.SlowBoot) != (hazard.BootTime > 0) {
					t.Errorf("incomplete: %+v", hazard)
				}
			}
			if !slices.Equal(got, tc.want) {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
}

func TestAHazardThatCannotBeCheckedIsAnError(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	allow := f.Deny("ec2:DescribeInstanceTypes")
	_, err := f.client.Read(t.Context(), f.ref)
	wantKind(t, err, cloud.Forbidden, "ec2:DescribeInstanceTypes")
	allow()
	f.Set(vmName, func(s *awssim.Settings) { s.Reservation = "cr-1" })
	f.Deny("ec2:DescribeCapacityReservations")
	_, err = f.read().MoreHazards(t.Context())
	wantKind(t, err, cloud.Forbidden, "ec2:DescribeCapacityReservations")
}

func TestAnOddReplyIsNotEmptyUserData(t *testing.T) {
	for name, body := range map[string]string{
		"no body":          "",
		"a proxy's page":   "<html><body>Welcome</body></html>",
		"another instance": "<r><instanceId>i-0123456789abcdef0</instanceId><userData/></r>",
		"cut short":        "<r><instanceId>i-0a000000000000001</instanceId><userData><value>IyEv",
		"not base64":       "<r><instanceId>i-0a000000000000001</instanceId><userData><value>#!</value></userData></r>",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, awssim.Options{})
			f.answerWith(http.StatusOK, nil, body)
			_, err := f.client.UserData(t.Context(), f.ref.ProviderID)
			wantKind(t, err, cloud.Transient)
		})
	}
}

// readAll returns each ref's error, and checks that it is reported just once.
func (f *fixture) readAll(refs []cloud.Ref) map[int]error {
	f.t.Helper()
	var mu sync.Mutex
	results := map[int]error{}
	f.client.ReadAll(f.t.Context(), refs, func(i int, found cloud.Instance, err error) {
		mu.Lock()
		defer mu.Unlock()
		if _, twice := results[i]; twice || (err == nil) != (found != nil) {
			f.t.Errorf("ref %d: reported before: %t, with %v and %v", i, twice, found, err)
		}
		results[i] = err
	})
	if len(results) != len(refs) {
		f.t.Fatalf("%d results for %d refs", len(results), len(refs))
	}
	return results
}

func TestReadAllBatchesPagesAndRidesOutFaults(t *testing.T) {
	f := newFixture(t, awssim.Options{MaxPage: 120})
	refs := []cloud.Ref{f.ref, {Machine: "gone", ProviderID: "aws:///eu-west-1/i-0123456789abcdef0", Spec: f.ref.Spec}}
	for n := range 230 {
		refs = append(refs, f.create(fmt.Sprint("more-", n)))
	}
	var calls atomic.Int32
	f.Gate().Intercept(func(sim.Call) sim.Fault {
		return sim.Fault{Fail: map[int32]sim.Failure{2: sim.ServerError, 50: sim.Throttle}[calls.Add(1)]}
	})
	for i, err := range f.readAll(refs) {
		wantKind(t, err, map[int]cloud.Kind{1: cloud.NotFound}[i])
	}
	// Two pages for the first batch and one for the second, and each fault costs a call.
	if describes, attributes := f.count("DescribeInstances"), f.count("DescribeInstanceAttribute"); describes != 3+1 || attributes != 231+1 {
		t.Errorf("%d describes and %d attribute reads", describes, attributes)
	}
}

func TestReadAllReportsADenialForEveryVM(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	f.Deny("ec2:DescribeInstances")
	for _, err := range f.readAll([]cloud.Ref{f.ref, f.create("worker-2")}) {
		wantKind(t, err, cloud.Forbidden, "ec2:DescribeInstances")
	}
}
