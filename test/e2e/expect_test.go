package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// quietTime is how long a test watches for something that must not happen.
const quietTime = time.Second

// gcpMachine adds a pool of one machine that is opted in.
func gcpMachine(env *sandboxtest.Env, pool string) *sandbox.Machine {
	env.T.Helper()
	return env.Pool(sandbox.PoolSpec{Cloud: env.GCP, Name: pool, Size: 1, Policy: enforce}).Machines()[0]
}

// poolOnEachCloud adds pools whose userdata every cloud's API shows. An AWS restart needs a second node, which the others give it.
func poolOnEachCloud(env *sandboxtest.Env, size int, policy sandbox.Policy) (machines []*sandbox.Machine) {
	env.T.Helper()
	for _, cloud := range env.Clouds() {
		pool := env.Pool(sandbox.PoolSpec{Cloud: cloud, Size: size, Policy: policy})
		pool.Expose()
		machines = append(machines, pool.Machines()...)
	}
	return machines
}

// shownUserData is all the userdata that the cloud's API would show for the VM.
func shownUserData(m *sandbox.Machine) (all []byte) {
	for _, value := range m.VM().UserData {
		all = append(all, value...)
	}
	return all
}

func expectBlanked(env *sandboxtest.Env, machines ...*sandbox.Machine) {
	env.T.Helper()
	for _, m := range machines {
		env.WaitFor(m, record.Scrubbed, record.Blanked)
		for line := range strings.Lines(string(shownUserData(m))) {
			if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") || strings.Contains(line, sandbox.UserDataMarker) {
				env.T.Fatalf("%s is recorded as blanked, but its userdata has the line %q", m.Name, line)
			}
		}
	}
}

func expectUntouched(env *sandboxtest.Env, machines ...*sandbox.Machine) {
	env.T.Helper()
	for _, m := range machines {
		if !bytes.Equal(shownUserData(m), m.UserData) || m.VM().Stops > 0 {
			env.T.Errorf("the VM of %s was changed or stopped", m.Name)
		}
		for _, call := range callsAbout(m.Pool.Cloud.Gate(), m.Name) {
			if call.Write {
				env.T.Errorf("%s was sent for %s", call.Op, m.Name)
			}
		}
	}
}

func expectNoCalls(env *sandboxtest.Env, what string, calls []sim.Call) {
	env.T.Helper()
	if len(calls) > 0 {
		env.T.Errorf("want no %s, got %d, first %s %s", what, len(calls), calls[0].Op, calls[0].Target)
	}
}

func callsAbout(gate *sim.Gate, target string) []sim.Call {
	return sandboxtest.Calls(gate, func(call sim.Call) bool { return call.Target == target })
}

const anyTarget = ""

func waitForCall(env *sandboxtest.Env, gate *sim.Gate, op, target string) {
	env.T.Helper()
	env.Eventually(func() error {
		if len(sandboxtest.Calls(gate, func(call sim.Call) bool { return call.Op == op && (target == anyTarget || call.Target == target) })) == 0 {
			return fmt.Errorf("no call %s about %q", op, target)
		}
		return nil
	})
}

// waitForEvent waits for an Event about the Machine that has the word in its reason or message.
func waitForEvent(env *sandboxtest.Env, m *sandbox.Machine, word string) {
	env.T.Helper()
	env.Eventually(func() error {
		var events corev1.EventList
		env.Must(env.Control.Client.List(env.T.Context(), &events, client.InNamespace(env.Namespace), client.MatchingFields{"involvedObject.name": m.Name}))
		for _, event := range events.Items {
			if strings.Contains(event.Reason+" "+event.Message, word) {
				return nil
			}
		}
		return fmt.Errorf("none of the %d Events of %s says %s", len(events.Items), m.Name, word)
	})
}

// fetchPage returns the body of a page that answers with 200.
func fetchPage(url string) (string, error) {
	reply, err := (&http.Client{Timeout: sandbox.Patience}).Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = reply.Body.Close() }()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s: %s", url, reply.Status, body)
	}
	return string(body), err
}

// waitForPage waits until a page answers with 200 and has each of the texts.
func waitForPage(env *sandboxtest.Env, url string, texts ...string) (page string) {
	env.T.Helper()
	env.Eventually(func() (err error) {
		if page, err = fetchPage(url); err != nil {
			return err
		}
		for _, text := range texts {
			if !strings.Contains(page, text) {
				return fmt.Errorf("%s lacks %q", url, text)
			}
		}
		return nil
	})
	return page
}

// targetChanges returns the writes in the target cluster, but for Events.
func targetChanges(env *sandboxtest.Env) []sim.Call {
	return sandboxtest.Calls(env.TargetProxy.Gate(), func(call sim.Call) bool { return call.Write && call.Op != "create events" })
}
