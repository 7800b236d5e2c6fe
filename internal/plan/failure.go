package plan

import (
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// ErrStaleCache holds back what cannot be undone.
var ErrStaleCache = errors.New("a cache of the controller is not current")

var failures = map[cloud.Kind]record.Outcome{
	cloud.Transient:          {State: record.Waiting, Reason: record.CloudUnavailable, Message: "It is tried again."},
	cloud.Conflict:           {State: record.Waiting, Reason: record.CloudUnavailable, Message: "It is tried again."},
	cloud.Throttled:          {State: record.Waiting, Reason: record.Throttled, Message: "It is tried again; lower --cloud-qps if this lasts."},
	cloud.NotFound:           {State: record.Failed, Reason: record.VMNotFound, Message: "Check that the class's credentials are for the VM's account."},
	cloud.Forbidden:          {State: record.Failed, Reason: record.Forbidden, Message: "Grant that to the class's credentials; it is tried again."},
	cloud.InvalidCredentials: {State: record.Failed, Reason: record.InvalidCredentials, Message: "Correct the class's Secrets; a change takes effect at once."},
	cloud.IdentityMismatch:   {State: record.Failed, Reason: record.IdentityMismatch, Message: "The VM was not touched. Check the Machine's provider ID, and the tags of the VM and the class."},
	cloud.InvalidClass:       {State: record.Failed, Reason: record.InvalidClass, Message: "Correct the MachineClass or the Machine's provider ID."},
	cloud.NotConfirmed:       {State: record.Failed, Reason: record.NotConfirmed, Message: "Check for something that puts the userdata back; it is tried again."},
	cloud.Refused:            {State: record.Failed, Reason: record.CloudRefused, Message: "Remove the cause in the cloud; it is tried again."},
}

// Failure returns the outcome for an error of a cloud or an API server.
func Failure(err error) record.Outcome {
	outcome := failures[cloud.KindOf(err)]
	if errors.Is(err, ErrStaleCache) {
		outcome = record.Outcome{State: record.Waiting, Reason: record.CacheStale, Message: "Nothing is begun until it is."}
	}
	if apierrors.IsForbidden(err) {
		outcome = record.Outcome{State: record.Failed, Reason: record.Forbidden, Message: "Grant that to the controller; it is tried again."}
	}
	outcome.Message = strings.TrimSuffix(err.Error(), ".") + ". " + outcome.Message
	return outcome
}
