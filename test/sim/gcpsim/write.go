package gcpsim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/google/uuid"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	maxValue    = 256 << 10
	maxMetadata = 512 << 10
	staleText   = "Supplied fingerprint does not match current metadata fingerprint."
)

var (
	validKey        = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,127}$`)
	operationSchema = schema("kind,name,operationType,targetId,status,progress,httpErrorStatusCode,error(errors(code,message))")

	operationStatus = map[string]int{
		"CONDITION_NOT_MET":                http.StatusPreconditionFailed,
		"RESOURCE_NOT_FOUND":               http.StatusNotFound,
		"RESOURCE_OPERATION_RATE_EXCEEDED": http.StatusForbidden,
		"INTERNAL_ERROR":                   http.StatusServiceUnavailable,
	}
)

type metadata struct {
	Fingerprint string
	Items       []item
}

type operation struct {
	name   string
	target *instance
	// change is nil once the operation has ended, with the code in failure if it failed.
	change  *metadata
	failure string
	done    chan struct{}
}

func checkItems(items []item) *apiError {
	total, seen := 0, map[string]bool{}
	for _, it := range items {
		value := *cmp.Or(it.Value, new(""))
		total += len(it.Key) + len(value)
		switch {
		case !validKey.MatchString(it.Key), seen[it.Key]:
			return invalid("invalid", "Metadata has an invalid or duplicate key: "+it.Key)
		case len(value) > maxValue, total > maxMetadata:
			return &apiError{http.StatusRequestEntityTooLarge, "fieldSizeTooLarge", "Value for field 'resource.items' is too large: " + value[:min(len(value), 80)]}
		}
		seen[it.Key] = true
	}
	return nil
}

func (c *Cloud) setMetadata(r *request) (object, *apiError) {
	i, err := c.find(r)
	if err != nil {
		return nil, err
	}
	requestID := r.query.Get("requestId")
	if id, err := uuid.Parse(requestID); requestID != "" && (err != nil || id == uuid.Nil) {
		return nil, invalid("invalid", "Invalid value for field 'requestId'.")
	}
	if op := c.requests[requestID]; op != nil {
		return op.describe(), nil
	}
	var change metadata
	if json.Unmarshal(r.body, &change) != nil {
		return nil, invalid("parseError", "Invalid JSON payload received.")
	}
	if err := checkItems(change.Items); err != nil {
		return nil, err
	}
	if i.NotReady > 0 {
		i.NotReady--
		return nil, invalid("resourceNotReady", "The resource is not ready")
	}
	if i.Races > 0 {
		i.Races--
		c.setItem(i, RivalKey, []byte(i.fingerprint))
	}
	if change.Fingerprint != i.fingerprint && !i.LateConflicts {
		return nil, &apiError{http.StatusPreconditionFailed, "conditionNotMet", staleText}
	}
	op := &operation{
		name:   fmt.Sprintf("operation-%d-%x", time.Now().UnixMilli(), len(c.operations)),
		target: i, change: &change, done: make(chan struct{}),
	}
	c.operations[op.name] = op
	if requestID != "" {
		c.requests[requestID] = op
	}
	time.AfterFunc(c.options.OperationDelay, func() { c.locked(func() { c.finish(op) }) })
	return op.describe(), nil
}

func (c *Cloud) finish(op *operation) {
	i := op.target
	switch {
	case i.HoldOperations:
		i.held = append(i.held, op)
		return
	case i.power == cloud.Terminated:
		op.failure = "RESOURCE_NOT_FOUND"
	case i.ServiceAccount && c.denied[ActAs] > 0:
		op.failure = "SERVICE_ACCOUNT_ACCESS_DENIED"
	case op.change.Fingerprint != i.fingerprint:
		op.failure = "CONDITION_NOT_MET"
	case i.OperationError != "":
		op.failure = i.OperationError
	case i.IgnoreWrites > 0:
		i.IgnoreWrites--
	default:
		c.setItems(i, op.change.Items)
	}
	op.change = nil
	close(op.done)
}

// wait lets go of the lock while it blocks.
func (c *Cloud) wait(r *request) (object, *apiError) {
	op := c.operations[r.PathValue("operation")]
	if op == nil || op.target.project != r.project || op.target.zone != r.zone {
		return nil, errNotFound
	}
	c.mu.Unlock()
	select {
	case <-op.done:
	case <-r.Context().Done():
	case <-time.After(c.options.WaitLimit):
	}
	c.mu.Lock()
	return op.describe(), nil
}

func (op *operation) describe() object {
	reply := object{
		"kind": "compute#operation", "name": op.name, "operationType": "setMetadata",
		"targetId": op.target.id, "status": "RUNNING", "progress": 0,
	}
	if op.change == nil {
		reply["status"], reply["progress"] = "DONE", 100
	}
	if op.failure != "" {
		reply["httpErrorStatusCode"] = cmp.Or(operationStatus[op.failure], http.StatusBadRequest)
		reply["error"] = object{"errors": []object{{"code": op.failure, "message": "The operation " + op.name + " failed."}}}
	}
	return reply
}
