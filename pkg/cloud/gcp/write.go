package gcp

import (
	"context"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	operationFields = "name,status,httpErrorStatusCode,error/errors/code"
	firstPause      = 100 * time.Millisecond
	longestPause    = 10 * time.Second
)

// Write sends all the metadata back, since the API replaces it whole.
func (i *instance) Write(ctx context.Context, values map[cloud.SlotName][]byte) (cloud.Operation, error) {
	change := &compute.Metadata{Fingerprint: i.metadata.Fingerprint, Items: slices.Clone(i.metadata.Items)}
	for name, value := range values {
		switch {
		case !slices.ContainsFunc(i.vm.Slots, func(slot cloud.Slot) bool { return slot.Name == name }):
			return nil, cloud.Errorf(cloud.Refused, "instance %s has no %s to replace", i.name, name)
		case len(value) == 0 || !utf8.Valid(value):
			return nil, cloud.Errorf(cloud.Refused, "a value for %s must be UTF-8 text, and not empty", name)
		}
		at := slices.IndexFunc(change.Items, func(item *compute.MetadataItems) bool { return item.Key == string(name) })
		change.Items[at] = &compute.MetadataItems{Key: string(name), Value: new(string(value))}
	}
	c := i.client
	accepted, err := send(ctx, c, writeMethod,
		c.service.Instances.SetMetadata(c.project, i.zone, i.id, change).RequestId(uuid.NewString()).Fields(operationFields))
	if err != nil {
		return nil, err
	}
	op := &operation{client: c, zone: i.zone, name: accepted.Name}
	op.note(accepted)
	return op, nil
}

type operation struct {
	client     *client
	zone, name string
	done       bool
	err        error
}

func (o *operation) note(reply *compute.Operation) {
	if o.done = reply.Status == "DONE"; o.done {
		o.err = outcome(reply)
	}
}

func (o *operation) Wait(ctx context.Context) error {
	for pause := firstPause; !o.done; pause = min(2*pause, longestPause) {
		err := o.client.account.Poll(ctx, waitMethod.name, o.poll)
		switch cloud.KindOf(err) {
		case "", cloud.Throttled, cloud.Transient:
		case cloud.NotFound:
			return cloud.Errorf(cloud.Transient, "Compute Engine no longer knows the operation of the write")
		default:
			return err
		}
		// A wait may return at once, unfinished, when the API is busy.
		if !o.done && !cloud.Sleep(ctx, max(pause, cloud.RetryAfter(err))) {
			return cloud.Errorf(cloud.Transient, "the write was accepted, but had not ended in time")
		}
	}
	return o.err
}

func (o *operation) poll(ctx context.Context) error {
	c := o.client
	reply, err := do(ctx, c, waitMethod, c.service.ZoneOperations.Wait(c.project, o.zone, o.name).Fields(operationFields))
	if err == nil {
		o.note(reply)
	} else if ctx.Err() != nil {
		return nil // the API holds a wait open for longer than we allow a call, which is no failure
	}
	return err
}
