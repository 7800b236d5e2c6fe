package sim

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// Call is one request to a simulator, or through the sandbox's proxy to an API server.
type Call struct {
	// Op is the API's own name for the operation, such as "StopInstances".
	Op string
	// Target is the name of the VM or object, where the call is about one.
	Target string
	// Permissions are those that the cloud demands for the call, by their real names.
	Permissions []string
	// Write is set for a call that changes something, so not for a dry run.
	Write  bool
	DryRun bool
	// Auth is set for a token exchange.
	Auth bool
	At   time.Time
}

// Failure is an error that each simulator can answer with, in its own shape.
type Failure string

// The failures.
const (
	Throttle     Failure = "throttle"
	Deny         Failure = "deny"
	Unauthorized Failure = "unauthorized"
	ServerError  Failure = "server-error"
	// Refuse is a definite no that a retry does not cure.
	Refuse Failure = "refuse"
)

// Fault says what happens to a call. The zero value serves it.
type Fault struct {
	// Fail answers with an error, and the call has no effect.
	Fail Failure
	// DropRequest cuts the connection before the call takes effect.
	DropRequest bool
	// After runs once the call has taken effect, before the reply is sent.
	After func()
	// DropReply cuts the connection after the call took effect.
	DropReply bool
}

// Interceptor sees a call before it takes effect. It may block, and is called concurrently.
type Interceptor func(Call) Fault

// Gate logs calls and applies faults to them. The zero value is ready.
type Gate struct {
	mu           sync.Mutex
	calls        []Call
	interceptors []*Interceptor
}

// Intercept adds an interceptor until remove is called. The first one to return a fault decides.
func (g *Gate) Intercept(intercept Interceptor) (remove func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.interceptors = append(slices.Clone(g.interceptors), &intercept)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.interceptors = slices.DeleteFunc(slices.Clone(g.interceptors), func(i *Interceptor) bool { return i == &intercept })
	}
}

// Calls returns the log, oldest first.
func (g *Gate) Calls() []Call {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.calls)
}

// Serve logs the call and answers it through handle, or through fail if a fault says so.
func (g *Gate) Serve(w http.ResponseWriter, call Call, handle func(http.ResponseWriter), fail func(http.ResponseWriter, Failure)) {
	fault := g.admit(call)
	switch {
	case fault.DropRequest:
		panic(http.ErrAbortHandler)
	case fault.Fail != "":
		fail(w, fault.Fail)
	case fault.After == nil && !fault.DropReply:
		handle(w)
	default:
		reply := httptest.NewRecorder()
		handle(reply)
		if fault.After != nil {
			fault.After()
		}
		if fault.DropReply {
			panic(http.ErrAbortHandler)
		}
		for key, values := range reply.Header() {
			w.Header()[key] = values
		}
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w) // the client may be gone
	}
}

func (g *Gate) admit(call Call) Fault {
	call.At = time.Now()
	g.mu.Lock()
	g.calls = append(g.calls, call)
	interceptors := g.interceptors
	g.mu.Unlock()
	for _, intercept := range interceptors {
		if f := (*intercept)(call); f.Fail != "" || f.DropRequest || f.DropReply || f.After != nil {
			return f
		}
	}
	return Fault{}
}
