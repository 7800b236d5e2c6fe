package azuresim

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"time"
)

const (
	succeeded = "Succeeded"
	preempted = "OperationPreempted"
)

// operation is an asynchronous change. Its fields are guarded by the Cloud's lock.
type operation struct {
	id, signature string
	vm            *machine
	started       time.Time
	// doom is the code that it is going to fail with, and failure the one that it did.
	doom, failure string
	ended         bool
	output        object
}

func (o *operation) running() bool { return o != nil && !o.ended }

// end ends a running operation, as a success if failure is empty, and reports whether it was running.
func (o *operation) end(failure string) bool {
	if !o.running() {
		return false
	}
	o.ended, o.failure = true, failure
	return true
}

func (c *Cloud) begin(m *machine) *operation {
	op := &operation{id: newUUID(), signature: "simsig" + rand.Text(), vm: m, started: time.Now(), doom: m.FailNext}
	m.FailNext = ""
	c.operations[op.id] = op
	return op
}

// later calls do after the delay, and once held, if there is one, is closed.
func (c *Cloud) later(delay time.Duration, held <-chan struct{}, do func()) {
	c.pending.Go(func() {
		if held != nil {
			select {
			case <-held:
			case <-c.closed.Done():
				return
			}
		}
		select {
		case <-time.After(delay):
			do()
		case <-c.closed.Done():
		}
	})
}

func (c *Cloud) pollURL(op *operation, version string) string {
	return fmt.Sprintf("%s/subscriptions/%s/providers/Microsoft.Compute/locations/%s/operations/%s?api-version=%s&t=%d&s=%s",
		c.URL(), op.vm.subscription, op.vm.spec.Location, op.id, version, op.started.Unix(), op.signature)
}

func (c *Cloud) poll(r request) reply {
	op := c.operations[r.PathValue("operation")]
	if op == nil || !strings.EqualFold(op.vm.subscription, r.PathValue("subscription")) {
		return armError(http.StatusNotFound, "NotFound", "No such operation.")
	}
	if r.URL.Query().Get("s") != op.signature {
		return armError(http.StatusBadRequest, "InvalidAsyncOperationSignature", "The URL's signature is not valid.")
	}
	if wait := c.charge(op.vm, polls); wait > 0 {
		return throttled(wait)
	}
	if r.URL.Query().Get("monitor") == "true" {
		return op.result()
	}
	body := object{"name": op.id, "startTime": op.started.UTC().Format(time.RFC3339Nano), "status": succeeded}
	switch {
	case op.running():
		body["status"] = "InProgress"
	case op.failure == preempted:
		body["status"], body["error"] = "Canceled", op.result().body["error"]
	case op.failure != "":
		body["status"], body["error"] = "Failed", op.result().body["error"]
	case op.output != nil:
		body["properties"] = object{"output": op.output}
	}
	return reply{status: http.StatusOK, body: body}
}

// result is the answer at an operation's Location.
func (o *operation) result() reply {
	switch {
	case o.running():
		return reply{status: http.StatusAccepted}
	case o.failure != "":
		return armError(http.StatusConflict, o.failure, "The operation did not finish.")
	}
	return reply{status: http.StatusOK, body: o.output}
}
