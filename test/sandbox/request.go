package sandbox

import (
	"encoding/json"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

var verbs = map[string]string{
	http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// describeRequest names a Kubernetes request as RBAC does.
func describeRequest(r *http.Request) sim.Call {
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parts = parts[3:]
	default:
		return sim.Call{Op: "discover", Target: r.URL.Path}
	}
	if parts[0] == "namespaces" && len(parts) > 2 {
		parts = parts[2:]
	}
	query := r.URL.Query()
	verb, resource := verbs[r.Method], parts[0]
	call := sim.Call{DryRun: query.Has("dryRun")}
	call.Write = verb != "get" && !call.DryRun
	if len(parts) > 1 {
		call.Target = parts[1]
	}
	if len(parts) > 2 {
		resource += "/" + parts[2]
	}
	switch {
	case query.Get("watch") == "true":
		verb = "watch"
	case verb == "get" && call.Target == "":
		verb = "list"
	}
	call.Op = verb + " " + resource
	return call
}

// The failures that only a Proxy answers with: a 410, and a watch whose one event is a 410.
const (
	Gone    sim.Failure = "gone"
	Expired sim.Failure = "expired"
)

var failures = map[sim.Failure]metav1.Status{
	Gone:             {Code: http.StatusGone, Reason: metav1.StatusReasonGone},
	Expired:          {Code: http.StatusGone, Reason: metav1.StatusReasonExpired},
	sim.Throttle:     {Code: http.StatusTooManyRequests, Reason: metav1.StatusReasonTooManyRequests},
	sim.Deny:         {Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden},
	sim.Unauthorized: {Code: http.StatusUnauthorized, Reason: metav1.StatusReasonUnauthorized},
	sim.ServerError:  {Code: http.StatusInternalServerError, Reason: metav1.StatusReasonInternalError},
	sim.Refuse:       {Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid},
}

func failRequest(w http.ResponseWriter, failure sim.Failure) {
	status := failures[failure]
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	status.Status, status.Message = metav1.StatusFailure, "the sandbox's proxy answered with "+string(failure)
	w.Header().Set("Content-Type", "application/json")
	if failure == sim.Throttle {
		w.Header().Set("Retry-After", "1")
	}
	if failure == Expired {
		_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: "ERROR", Object: runtime.RawExtension{Object: &status}}) // the client may be gone
		return
	}
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // the client may be gone
}
