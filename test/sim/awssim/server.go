package awssim

import (
	"encoding/xml"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"golang.org/x/time/rate"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

const stsAction = "AssumeRoleWithWebIdentity"

// reply is a struct that encoding/xml can write.
type reply any

type request struct {
	http            *http.Request
	body            []byte
	form            url.Values
	action          string
	writes          bool
	account, region string
	// target is the instance that the call is about, if that is just one.
	target *instance
}

type action struct {
	handle func(*Cloud, *request) (reply, *apiError)
	writes bool
	// burst and refill are the request quota.
	burst  int
	refill rate.Limit
}

var actions = map[string]action{
	"DescribeInstances":                    {(*Cloud).describeInstances, false, 100, 20},
	"DescribeInstanceAttribute":            {(*Cloud).describeAttribute, false, 100, 20},
	"DescribeInstanceTypes":                {(*Cloud).describeTypes, false, 100, 20},
	"DescribeCapacityReservations":         {(*Cloud).describeReservations, false, 100, 20},
	"DescribeInstanceCreditSpecifications": {(*Cloud).describeCredits, false, 100, 20},
	"ModifyInstanceAttribute":              {(*Cloud).modifyAttribute, true, 50, 5},
	"StopInstances":                        {(*Cloud).stopInstances, true, 50, 5},
	"StartInstances":                       {(*Cloud).startInstances, true, 5, 2},
}

func (c *Cloud) serve(w http.ResponseWriter, httpRequest *http.Request) {
	r := &request{http: httpRequest}
	var err error
	if r.body, err = io.ReadAll(httpRequest.Body); err == nil {
		r.form, err = url.ParseQuery(string(r.body))
	}
	if err != nil || httpRequest.Method != http.MethodPost {
		r.fail(w, badRequest("MalformedQueryString", "The query string contains a syntax error."))
		return
	}
	r.action = r.form.Get("Action")
	call := sim.Call{Op: r.action, Auth: r.action == stsAction, DryRun: r.dryRun()}
	r.writes = actions[r.action].writes
	call.Write = r.writes && !call.DryRun
	if !call.Auth {
		call.Permissions = []string{r.permission()}
	}
	if ids := r.instanceIDs(); len(ids) == 1 {
		c.mu.Lock()
		if r.target = c.byID[ids[0]]; r.target != nil {
			call.Target = r.target.name
		}
		c.mu.Unlock()
	}
	time.Sleep(c.options.Latency)
	c.gate.Serve(w, call, func(w http.ResponseWriter) {
		body, err := c.answer(r)
		if err != nil {
			r.fail(w, err)
			return
		}
		space := "http://ec2.amazonaws.com/doc/2016-11-15/"
		if call.Auth {
			space = "https://sts.amazonaws.com/doc/2011-06-15/"
		}
		write(w, http.StatusOK, xml.Name{Space: space, Local: r.action + "Response"}, body)
	}, func(w http.ResponseWriter, failure sim.Failure) { r.fail(w, r.injected(failure)) })
}

func (c *Cloud) answer(r *request) (reply, *apiError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.action == stsAction {
		return c.assumeRole(r)
	}
	if err := c.authenticate(r); err != nil {
		return nil, err
	}
	action, known := actions[r.action]
	switch {
	case !known || r.form.Get("Version") != "2016-11-15":
		return nil, badRequest("InvalidAction", "The action "+r.action+" is not valid for this web service.")
	case r.target != nil && strikes(&r.target.Throttle), c.options.Quotas && !c.bucket(r, action).Allow():
		return nil, r.injected(sim.Throttle)
	case c.denied[r.permission()] > 0, r.target != nil && slices.Contains(r.target.Denied, r.permission()):
		return nil, r.injected(sim.Deny)
	case r.dryRun():
		return nil, &apiError{http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."}
	}
	return action.handle(c, r)
}

func (c *Cloud) bucket(r *request, action action) *rate.Limiter {
	key := [3]string{r.account, r.region, r.action}
	if c.buckets[key] == nil {
		c.buckets[key] = rate.NewLimiter(action.refill, action.burst)
	}
	return c.buckets[key]
}

func (r *request) permission() string { return "ec2:" + r.action }

func (r *request) dryRun() bool { return r.form.Get("DryRun") == "true" }

// list reads the members Name.1, Name.2 and so on.
func (r *request) list(name string) (values []string) {
	for n := 1; r.form.Has(name + "." + strconv.Itoa(n)); n++ {
		values = append(values, r.form.Get(name+"."+strconv.Itoa(n)))
	}
	return values
}

func (r *request) instanceIDs() []string {
	if r.form.Has("InstanceId") {
		return r.form["InstanceId"]
	}
	return r.list("InstanceId")
}

func (r *request) sees(i *instance) bool {
	return i != nil && i.Account == r.account && i.region == r.region && (!i.Hidden || r.writes)
}

// named returns the instances that a call names. One unknown ID fails it.
func (c *Cloud) named(r *request) ([]*instance, *apiError) {
	var found []*instance
	for _, id := range r.instanceIDs() {
		if !r.sees(c.byID[id]) {
			return nil, badRequest("InvalidInstanceID.NotFound", "The instance ID '"+id+"' does not exist")
		}
		found = append(found, c.byID[id])
	}
	if found == nil {
		return nil, badRequest("MissingParameter", "The request must contain the parameter InstanceId")
	}
	return found, nil
}

func write(w http.ResponseWriter, status int, root xml.Name, body reply) {
	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	w.Header().Set("X-Amzn-Requestid", uuid.NewString())
	w.WriteHeader(status)
	// An error here means that the client is gone.
	_, _ = io.WriteString(w, xml.Header)
	_ = xml.NewEncoder(w).EncodeElement(body, xml.StartElement{Name: root})
}
