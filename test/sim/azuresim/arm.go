package azuresim

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// apiVersions are those that the public cloud serves. The sovereign clouds get
// each one late: the first sovereignVersions are those that China is known to serve.
var apiVersions = []string{"2023-03-01", "2023-07-01", "2023-09-01", "2024-03-01", "2024-07-01", "2024-11-01", "2025-04-01", "2026-04-01"}

const (
	sovereignVersions = 7
	firstETagVersion  = "2023-09-01"
)

// request is an HTTP request whose body has been read.
type request struct {
	*http.Request
	body []byte
}

func (r request) version() string { return r.URL.Query().Get("api-version") }

// Deny takes an action out of every role until restore is called.
func (c *Cloud) Deny(action string) (restore func()) {
	change := func(by int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.denied[action] += by
	}
	change(1)
	return func() { change(-1) }
}

// arm makes the checks that Resource Manager makes before a provider sees a call.
func (c *Cloud) arm(op, action string, answer func(request) reply) http.HandlerFunc {
	versions := apiVersions
	if c.options.CloudName != "AzurePublic" {
		versions = versions[:sovereignVersions]
	}
	return func(w http.ResponseWriter, raw *http.Request) {
		body, err := io.ReadAll(raw.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r := request{raw, body}
		call := sim.Call{Op: op, Target: c.target(r), Permissions: []string{action}, Write: r.Method != http.MethodGet}
		c.serve(w, call, func() reply {
			bearer, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
			token := c.tokens[bearer]
			switch {
			case !isBearer || time.Now().After(token.expires):
				return armFailure(sim.Unauthorized, action)
			case r.version() == "":
				return armError(http.StatusBadRequest, "MissingApiVersionParameter", "Every request needs an api-version.")
			case !c.hasSubscription(r.PathValue("subscription")):
				return armError(http.StatusNotFound, "SubscriptionNotFound", "No such subscription.")
			case c.denied[action] > 0 || !strings.EqualFold(token.principal.subscription, r.PathValue("subscription")):
				return armFailure(sim.Deny, action)
			case !slices.Contains(versions, r.version()):
				return armError(http.StatusBadRequest, "NoRegisteredProviderFound", "API version '%s' is not served here.", r.version())
			case call.Write && !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json"):
				return armError(http.StatusUnsupportedMediaType, "UnsupportedMediaType", "The body must be application/json.")
			}
			return answer(r)
		}, func(failure sim.Failure) reply { return armFailure(failure, action) })
	}
}

// target is the name of the VM that a call is about.
func (c *Cloud) target(r request) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if op := c.operations[r.PathValue("operation")]; op != nil {
		return op.vm.name
	}
	return r.PathValue("name")
}

func (c *Cloud) hasSubscription(id string) bool {
	for _, p := range c.principals {
		if strings.EqualFold(p.subscription, id) {
			return true
		}
	}
	return false
}

// onVM finds the VM of a call and charges the call to one of its quotas.
func (c *Cloud) onVM(q quota, answer func(request, *machine) reply) func(request) reply {
	return func(r request) reply {
		m := c.vms[strings.ToLower(r.PathValue("name"))]
		if m == nil || !strings.EqualFold(m.subscription, r.PathValue("subscription")) || !strings.EqualFold(m.spec.ResourceGroup, r.PathValue("group")) {
			return armError(http.StatusNotFound, "ResourceNotFound", "No virtual machine '%s' in that resource group.", r.PathValue("name"))
		}
		if wait := c.charge(m, q); wait > 0 {
			return throttled(wait)
		}
		return answer(r, m)
	}
}

// quota is a token bucket that each VM has.
type quota struct{ perMinute, burst int }

var (
	updates = quota{4, 12}
	gets    = quota{12, 36}
	polls   = quota{15, 45}
)

// charge takes a token, or returns how long it is until there is one.
func (c *Cloud) charge(m *machine, q quota) time.Duration {
	if !c.options.RateLimits {
		return 0
	}
	refill := time.Minute / time.Duration(q.perMinute)
	if m.buckets[q] == nil {
		m.buckets[q] = rate.NewLimiter(rate.Every(refill), q.burst)
	}
	if m.buckets[q].Allow() {
		return 0
	}
	return refill
}

func armError(status int, code, format string, args ...any) reply {
	message := fmt.Sprintf(format, args...) + " Activity ID: " + newUUID()
	return reply{status: status, body: object{"error": object{"code": code, "message": message}}}
}

// throttled has a code that says nothing of throttling, as Azure's has.
func throttled(wait time.Duration) reply {
	r := armError(http.StatusTooManyRequests, "OperationNotAllowed", "Too many requests for this subscription.")
	r.header = map[string]string{"Retry-After": strconv.Itoa(int(math.Ceil(wait.Seconds())))}
	return r
}

func armFailure(failure sim.Failure, action string) reply {
	switch failure {
	case sim.Throttle:
		return throttled(time.Second)
	case sim.Deny:
		return armError(http.StatusForbidden, "AuthorizationFailed", "The client does not have authorization to perform action '%s'.", action)
	case sim.Unauthorized:
		r := armError(http.StatusUnauthorized, "InvalidAuthenticationToken", "The access token is not valid.")
		r.header = map[string]string{"WWW-Authenticate": `Bearer error="invalid_token"`}
		return r
	case sim.Refuse:
		return armError(http.StatusConflict, "ScopeLocked", "The scope is locked.")
	default:
		return armError(http.StatusInternalServerError, "InternalServerError", "An internal error occurred.")
	}
}
