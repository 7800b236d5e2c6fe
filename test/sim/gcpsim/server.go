package gcpsim

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// ActAs is the permission that a write needs on the VM's service account.
const ActAs = "iam.serviceAccounts.actAs"

// object is a JSON object. Replies are not structs, since field masks cut them.
type object map[string]any

type request struct {
	*http.Request
	query         url.Values
	body          []byte
	project, zone string
}

type method struct {
	name, permission string
	// schema lists the fields that a mask may name.
	schema mask
	// handle is called with the lock held.
	handle func(*request) (object, *apiError)
}

const (
	setMetadataMethod = "instances.setMetadata"
	// maxURL is the longest that Google's Python client sends. The API's documentation names no limit.
	maxURL = 2048
)

func (c *Cloud) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /token", c.exchange("token", c.grantForKey))
	mux.Handle("POST /v1/token", c.exchange("sts.token", c.grantForWorkload))
	mux.Handle("POST /v1/projects/-/serviceAccounts/{call}", c.exchange("generateAccessToken", c.impersonate))
	const zone = " /compute/v1/projects/{project}/zones/{zone}/"
	for pattern, m := range map[string]method{
		"GET" + zone + "instances":                                {"instances.list", "compute.instances.list", listSchema, c.list},
		"GET" + zone + "instances/{instance}":                     {"instances.get", "compute.instances.get", instanceSchema, c.get},
		"POST" + zone + "instances/{instance}/setMetadata":        {setMetadataMethod, "compute.instances.setMetadata", operationSchema, c.setMetadata},
		"POST" + zone + "instances/{instance}/testIamPermissions": {"instances.testIamPermissions", "compute.instances.list", mask{"permissions": nil}, c.testPermissions},
		"POST" + zone + "operations/{operation}/wait":             {"zoneOperations.wait", "compute.zoneOperations.get", operationSchema, c.wait},
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { c.serve(w, r, m) })
	}
	return mux
}

func (c *Cloud) serve(w http.ResponseWriter, httpRequest *http.Request, m method) {
	r := &request{Request: httpRequest, query: httpRequest.URL.Query()}
	r.project, r.zone = r.PathValue("project"), r.PathValue("zone")
	var err error
	if r.body, err = io.ReadAll(r.Body); err != nil {
		return // the client is gone
	}
	call := sim.Call{Op: m.name, Permissions: []string{m.permission}, Write: m.name == setMetadataMethod}
	c.locked(func() {
		if i, err := c.find(r); err == nil {
			call.Target = i.name
			if call.Write && i.ServiceAccount {
				call.Permissions = append(call.Permissions, ActAs)
			}
		} else if op := c.operations[r.PathValue("operation")]; op != nil {
			call.Target = op.target.name
		}
	})
	time.Sleep(c.options.Latency)
	c.gate.Serve(w, call, func(w http.ResponseWriter) {
		fields, valid := parseMask(r.query.Get("fields"))
		if !valid || !fields.within(m.schema) {
			invalid("invalidParameter", "Invalid field selection "+r.query.Get("fields")).write(w)
			return
		}
		reply, err := c.answer(r, m)
		if err != nil {
			err.write(w)
			return
		}
		fields.cut(reply)
		write(w, http.StatusOK, reply)
	}, func(w http.ResponseWriter, failure sim.Failure) { injected(failure, r, m).write(w) })
}

func (c *Cloud) answer(r *request, m method) (object, *apiError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	token, who, valid := c.bearer(r.Request)
	switch {
	case len("https://compute.googleapis.com"+r.RequestURI) > maxURL:
		return nil, &apiError{http.StatusRequestURITooLong, "uriTooLong", "The URL is too long."}
	case !valid:
		return nil, injected(sim.Unauthorized, r, m)
	case !token.computes, who.project != r.project, c.denied[m.permission] > 0:
		return nil, denial(m.permission)
	case !c.project(r.project).allows(m.name, c.options.PerMinute):
		return nil, injected(sim.Throttle, r, m)
	}
	return m.handle(r)
}

// find returns the instance in the path, which names it or gives its ID.
func (c *Cloud) find(r *request) (*instance, *apiError) {
	key := r.PathValue("instance")
	i := c.byName[key]
	if i == nil {
		i = c.byID[key]
	}
	if i == nil || i.project != r.project || i.zone != r.zone {
		return nil, errNotFound
	}
	return i, nil
}

func write(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may be gone
}
