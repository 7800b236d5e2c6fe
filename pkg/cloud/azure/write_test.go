package azure

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

func TestWriteSetsUserData(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		content string
		arrange func(*fixture)
	}{
		"blank":             {},
		"binary":            {content: "\x00\xff\r\n"},
		"the largest value": {content: strings.Repeat("x", maxUserData)},
		"VM with no etag":   {arrange: func(f *fixture) { f.Change(vmName, func(s *azuresim.Settings) { s.OmitETag = true }) }},
		"polls that fail": {arrange: func(f *fixture) {
			f.inject(azuresim.OpPoll, sim.Fault{Fail: sim.Throttle}, sim.Fault{DropReply: true}, sim.Fault{Fail: sim.ServerError})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, azuresim.Options{AlsoUserData: true, RateLimits: true})
			if test.arrange != nil {
				test.arrange(f)
			}
			f.must(f.write(f.read(), test.content))
			if f.userData() != test.content || string(f.read().userData) != test.content {
				t.Errorf("the VM has %.40q", f.userData())
			}
			if n := f.count(azuresim.OpToken); n != 1 {
				t.Errorf("signed in %d times", n)
			}
		})
	}
}

func TestWriteSendsAMinimalConditionalPatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t, azuresim.Options{AlsoUserData: true})
	var sent []string
	f.tamper = func(reply *http.Response) {
		if request := reply.Request; request.Method != http.MethodGet && strings.Contains(request.URL.Path, vmName) {
			body, err := request.GetBody()
			f.must(err)
			content, err := io.ReadAll(body)
			f.must(err)
			sent = append(sent, request.Method, request.Header.Get("If-Match"), string(content))
		}
	}
	f.must(f.write(f.read(), ""))
	if got, want := strings.Join(sent, " "), `PATCH "1" {"properties":{"userData":""}}`; got != want {
		t.Errorf("sent %s, want %s", got, want)
	}
}

func TestAWriteThatFailsSaysWhyAndIsSentOnce(t *testing.T) {
	t.Parallel()
	fail := func(fault sim.Fault) func(*fixture) { return func(f *fixture) { f.inject(azuresim.OpUpdate, fault) } }
	answer := func(status int, body string) func(*fixture) {
		return func(f *fixture) { f.answer(vmName, status, body) }
	}
	for _, test := range []struct {
		name string
		// afterRead acts between the read and the write.
		afterRead func(*fixture)
		kind      cloud.Kind
		text      string
	}{
		{"VM changed", func(f *fixture) { f.SetUserData(vmName, slot, []byte("theirs")) }, cloud.Conflict, "PreconditionFailed"},
		{"VM deleted", func(f *fixture) { f.Delete(vmName) }, cloud.NotFound, "ResourceNotFound"},
		{"no permission to write", func(f *fixture) { f.Deny(azuresim.ActionWrite) }, cloud.Forbidden, azuresim.ActionWrite},
		{"no permission to poll", func(f *fixture) { f.Deny(azuresim.ActionPoll) }, cloud.Forbidden, azuresim.ActionPoll},
		{"throttled", fail(sim.Fault{Fail: sim.Throttle}), cloud.Throttled, "throttling"},
		{"resource lock", fail(sim.Fault{Fail: sim.Refuse}), cloud.Refused, "ScopeLocked"},
		{"server error", fail(sim.Fault{Fail: sim.ServerError}), cloud.Transient, "InternalServerError"},
		{"lost reply", fail(sim.Fault{DropReply: true}), cloud.Transient, "no answer"},
		{"operation forgotten", func(f *fixture) { f.answer("/operations/", http.StatusNotFound, "") }, cloud.Transient, "no longer knows"},
		{"error that quotes the request", answer(400, `{"error":{"code":"InvalidParameter","message":"`+canary+`"}}`), cloud.Refused, "InvalidParameter"},
		{"code that is no code", answer(400, `{"error":{"code":"`+canary+`"}}`), cloud.Refused, "UnknownError"},
		{"policy", answer(403, `{"error":{"code":"RequestDisallowedByPolicy"}}`), cloud.Refused, "RequestDisallowedByPolicy"},
		{"provider not registered", answer(409, `{"error":{"code":"MissingSubscriptionRegistration"}}`), cloud.Refused, "MissingSubscriptionRegistration"},
		{"linked permission", answer(403, `{"error":{"code":"LinkedAuthorizationFailed","message":"It does not have permission to perform action(s) 'Microsoft.Network/networkInterfaces/join/action' there."}}`),
			cloud.Forbidden, "networkInterfaces/join/action"},
		{"status on another host", func(f *fixture) {
			f.tamper = func(reply *http.Response) {
				reply.Header.Set("Azure-AsyncOperation", "https://other.invalid/?s=simsig")
			}
		}, cloud.Refused, "host other than"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, azuresim.Options{AlsoUserData: true})
			found := f.read()
			test.afterRead(f)
			wantError(t, f.write(found, ""), test.kind, test.text)
			if n := f.count(azuresim.OpUpdate); n != 1 {
				t.Errorf("sent %d updates", n)
			}
		})
	}
}

func TestAnAcceptedWriteCanStillFail(t *testing.T) {
	t.Parallel()
	for code, kind := range map[string]cloud.Kind{preempted: cloud.Conflict, "InternalExecutionError": cloud.Transient, "AllocationFailed": cloud.Refused} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, azuresim.Options{AlsoUserData: true})
			f.Change(vmName, func(s *azuresim.Settings) { s.FailNext = code })
			wantError(t, f.write(f.read(), ""), kind, code)
		})
	}
}

func TestABusyVMIsLeftAlone(t *testing.T) {
	for text, change := range map[string]func(*azuresim.Settings){
		"Failed":    func(s *azuresim.Settings) { s.ProvisioningState = "Failed" },
		"under way": func(s *azuresim.Settings) { s.ProvisioningState = "Updating" },
		"detached":  func(s *azuresim.Settings) { s.DetachingDisk = true },
	} {
		t.Run(text, func(t *testing.T) {
			f := newFixture(t, azuresim.Options{AlsoUserData: true})
			f.Change(vmName, change)
			wantError(t, f.write(f.read(), ""), cloud.Conflict, text)
			wantError(t, f.wipe(), cloud.Conflict, text)
			if n := f.count(azuresim.OpUpdate) + f.count(azuresim.OpRunCommand); n > 0 {
				t.Errorf("sent %d changes", n)
			}
		})
	}
}

func TestWriteRefusesWhatAzureCannotHold(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	wantError(t, f.write(f.read(), strings.Repeat("x", maxUserData+1)), cloud.Refused, "limit")
	_, err := f.read().Write(t.Context(), map[cloud.SlotName][]byte{"customData": nil})
	wantError(t, err, cloud.Refused, "only userData")
}

func TestALongRetryAfterHoldsTheAccountWithoutSleeping(t *testing.T) {
	f := newFixture(t, azuresim.Options{})
	f.must(f.tryRead())
	f.tamper = func(reply *http.Response) {
		reply.StatusCode = http.StatusTooManyRequests
		reply.Header.Set("Retry-After", "1200")
	}
	if wait := cloud.RetryAfter(f.tryRead()); wait != 20*time.Minute {
		t.Errorf("told to wait %s", wait)
	}
	wantError(t, f.tryRead(), cloud.Throttled, "throttling")
	if n := f.count(azuresim.OpGet); n != 2 {
		t.Errorf("sent %d reads", n)
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	t.Parallel()
	f := newFixture(t, azuresim.Options{UpdateDelay: time.Hour})
	operation, err := f.read().Write(t.Context(), map[cloud.SlotName][]byte{slot: nil})
	f.must(err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.inject(azuresim.OpPoll, sim.Fault{}, sim.Fault{After: cancel})
	wantError(t, operation.Wait(ctx), cloud.Transient, "not ended")
}
