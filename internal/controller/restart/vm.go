package restart

import (
	"cmp"
	"context"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cycle"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

func (r *run) class() *view.Class {
	class := r.source.Classes.Get(r.source.Key(r.entry.Class))
	if m := r.machine(); m != nil {
		return cmp.Or(r.source.Class(m), class)
	}
	return class
}

func (r *run) examine(ctx context.Context) (reply cycle.Reply) {
	m := r.machine()
	if m == nil {
		return cycle.Reply{Err: cloud.Errorf(cloud.NotFound, "the Machine is gone")}
	}
	connection, err := r.source.Connect(ctx, r.class())
	if err != nil {
		return cycle.Reply{Err: err}
	}
	if _, r.vm, err = connection.Examine(ctx, r.input(m)); err != nil {
		return cycle.Reply{Err: err}
	}
	return cycle.Reply{Status: r.vm.Status}
}

// callCloud uses the class's credentials. If those are gone or refused, it
// tries the last that worked: a bad rotation must not strand a VM.
func (r *run) callCloud(ctx context.Context, effect cycle.Effect) (reply cycle.Reply) {
	timeout := longTimeout
	if r.proven != nil {
		timeout = shortTimeout
	}
	connecting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	current, err := r.source.Switch(connecting, r.class())
	if reply.Err = err; err == nil {
		if reply = r.send(ctx, current, effect); reply.Err == nil {
			r.proven = current
		}
	}
	kind := cloud.KindOf(reply.Err)
	rejected := err != nil || kind == cloud.InvalidCredentials || kind == cloud.Forbidden || kind == cloud.NotFound
	if rejected && r.proven != nil && r.proven != current {
		return r.send(ctx, r.proven, effect)
	}
	return reply
}

func (r *run) send(ctx context.Context, power cloud.Switch, effect cycle.Effect) (reply cycle.Reply) {
	switch id := r.entry.Instance; effect {
	case cycle.Stop:
		reply.Err = power.Stop(ctx, id)
	case cycle.ReadPower:
		reply.Status, reply.Err = power.Status(ctx, id)
	case cycle.Write:
		reply.Digest, reply.Err = plan.Digest(r.replacement), power.SetUserData(ctx, id, r.replacement)
	case cycle.ReadBack:
		value, err := power.UserData(ctx, id)
		reply.Digest, reply.Err = plan.Digest(value), err
	case cycle.Start:
		reply.Err = power.Start(ctx, id)
	}
	return reply
}
