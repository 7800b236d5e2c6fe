package aws

import (
	"net/http"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

func TestProbeChangesNothingAndNamesWhatIsDenied(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	found := f.read()
	wantKind(t, found.Probe(t.Context()), "")
	for _, action := range []string{"ec2:StopInstances", "ec2:ModifyInstanceAttribute", "ec2:StartInstances"} {
		allow := f.Deny(action)
		wantKind(t, found.Probe(t.Context()), cloud.Forbidden, action)
		allow()
	}
	for _, call := range f.Gate().Calls() {
		if call.Write {
			t.Errorf("%s was no dry run", call.Op)
		}
	}
}

func TestRefusedStopsAreDefinite(t *testing.T) {
	for name, tc := range map[string]struct {
		set  func(*awssim.Settings)
		want cloud.Kind
	}{
		"spot":      {func(s *awssim.Settings) { s.Lifecycle = "spot" }, cloud.Refused},
		"protected": {func(s *awssim.Settings) { s.StopProtected = true }, cloud.Refused},
		"denied":    {func(s *awssim.Settings) { s.Denied = []string{"ec2:StopInstances"} }, cloud.Forbidden},
		"throttled": {func(s *awssim.Settings) { s.Throttle = 1 }, cloud.Throttled},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, awssim.Options{})
			f.Set(vmName, tc.set)
			wantKind(t, f.client.Stop(t.Context(), f.ref.ProviderID), tc.want)
			if vm, _ := f.Get(vmName); vm.Stops != 0 || f.count("StopInstances") != 1 {
				t.Errorf("%d stops after %d calls", vm.Stops, f.count("StopInstances"))
			}
		})
	}
}

func TestATroubledRestart(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	ctx, id, before := t.Context(), f.ref.ProviderID, f.await(cloud.Running)
	f.Set(vmName, func(s *awssim.Settings) { s.StuckStopping, s.RefuseModify, s.NoCapacity, s.FallBack = true, 1, 1, 1 })

	wantKind(t, f.client.Stop(ctx, id), "")
	f.await(cloud.Stopping)
	wantKind(t, f.client.SetUserData(ctx, id, nil), cloud.Conflict)
	wantKind(t, f.client.Start(ctx, id), cloud.Conflict)
	f.Set(vmName, func(s *awssim.Settings) { s.StuckStopping = false })
	f.await(cloud.Stopped)

	wantKind(t, f.client.SetUserData(ctx, id, nil), cloud.Refused)
	wantKind(t, f.client.SetUserData(ctx, id, nil), "")
	wantKind(t, f.client.Start(ctx, id), cloud.Refused, "InsufficientInstanceCapacity")
	wantKind(t, f.client.Start(ctx, id), "")
	if status := f.await(cloud.Stopped); status.Cause != "Client.InternalError" {
		t.Errorf("the start fell back because of %q", status.Cause)
	}
	wantKind(t, f.client.Start(ctx, id), "")
	after := f.await(cloud.Running)
	if vm, _ := f.Get(vmName); len(vm.UserData[awssim.Slot]) != 0 || vm.Stops != 1 || !after.LaunchedAt.After(before.LaunchedAt) {
		t.Errorf("the VM is %+v, launched at %v and before at %v", vm, after.LaunchedAt, before.LaunchedAt)
	}

	f.Terminate(vmName)
	f.await(cloud.Terminated)
	wantKind(t, f.client.Start(ctx, id), cloud.Conflict)
}

func TestUserDataIsEncodedOnce(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	f.Stop(vmName)
	f.await(cloud.Stopped)
	const looksEncoded = "IyEvYmluL3No"
	wantKind(t, f.client.SetUserData(t.Context(), f.ref.ProviderID, []byte(looksEncoded)), "")
	if vm, _ := f.Get(vmName); string(vm.UserData[awssim.Slot]) != looksEncoded {
		t.Errorf("the VM holds %q", vm.UserData[awssim.Slot])
	}
}

func TestAStartPassesAThrottledAccount(t *testing.T) {
	f := newFixture(t, awssim.Options{})
	starter := f.client
	f.client = f.connect(f.Credentials())
	f.answerWith(http.StatusServiceUnavailable, http.Header{"Retry-After": {"600"}},
		"<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>")
	if _, err := f.client.Read(t.Context(), f.ref); cloud.RetryAfter(err) != 10*time.Minute {
		t.Fatalf("got %v, and a wait of %v", err, cloud.RetryAfter(err))
	}
	_, err := starter.Read(t.Context(), f.ref)
	wantKind(t, err, cloud.Throttled)
	wantKind(t, starter.Start(t.Context(), f.ref.ProviderID), "")
}

func TestStartsRunIntoTheirQuota(t *testing.T) {
	f := newFixture(t, awssim.Options{Quotas: true})
	var err error
	for n := 0; err == nil && n < 1000; n++ {
		err = f.client.Start(t.Context(), f.ref.ProviderID)
	}
	wantKind(t, err, cloud.Throttled)
}

func TestRepliesThatAreNotEC2s(t *testing.T) {
	for name, tc := range map[string]struct {
		status int
		body   string
		want   cloud.Kind
	}{
		"a gateway's error may follow the call": {http.StatusBadGateway, "<html>Bad gateway", cloud.Transient},
		"so may an empty one":                   {http.StatusGatewayTimeout, "", cloud.Transient},
		"a redirect is not followed":            {http.StatusTemporaryRedirect, "", cloud.Refused},
		"a real call is no dry run":             {http.StatusPreconditionFailed, "<Response><Errors><Error><Code>DryRunOperation</Code></Error></Errors></Response>", cloud.Refused},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, awssim.Options{})
			f.answerWith(tc.status, http.Header{"Location": {f.URL()}}, tc.body)
			wantKind(t, f.client.Stop(t.Context(), f.ref.ProviderID), tc.want)
			if calls := f.Gate().Calls(); len(calls) > 0 {
				t.Errorf("the redirect led to %v", calls)
			}
		})
	}
}
