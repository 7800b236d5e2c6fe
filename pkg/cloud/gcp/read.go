package gcp

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// instanceFields must keep all the metadata, since a write sends it back.
	instanceFields = "id,name,status,lastStartTimestamp,tags/items,metadata"
	// minListed is the number of VMs from which it pays to follow their writes by lists.
	minListed = 10
	// listAgainAfter is how long batches do without lists once one was refused.
	listAgainAfter = time.Hour
)

func (c *client) Read(ctx context.Context, ref cloud.Ref) (cloud.Instance, error) {
	t, err := parseRef(ref, c.project)
	if err != nil {
		return nil, err
	}
	return c.get(ctx, t)
}

func (c *client) get(ctx context.Context, t target) (cloud.Instance, error) {
	described, err := send(ctx, c, getMethod, c.service.Instances.Get(t.project, t.zone, t.name).Fields(instanceFields))
	if cloud.KindOf(err) == cloud.NotFound {
		return nil, missing(t.location)
	}
	if err != nil {
		return nil, err
	}
	return c.instance(t, described, false)
}

func missing(l location) error {
	return cloud.Errorf(cloud.NotFound, "Compute Engine knows no instance %s in %s/%s", l.name, l.project, l.zone)
}

func (c *client) ReadAll(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	for _, z := range c.zones(refs, each) {
		// The prefix keeps out most other clusters of the project.
		err := z.list(ctx, commonPrefix(z.names())+".*", cloud.Patiently, func(w wanted, described *compute.Instance) {
			found, err := c.instance(w.target, described, true)
			each(w.index, found, err)
		})
		for _, w := range z.rest() {
			each(w.index, nil, cmp.Or(err, missing(w.location)))
		}
	}
}

func (c *client) ReadBatch(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	// Go blocks at the limit, so the next page is fetched only when the last one has been handed out.
	var group errgroup.Group
	group.SetLimit(cloud.Parallelism)
	hand := func(i int, read func() (cloud.Instance, error)) {
		group.Go(func() error {
			found, err := read()
			each(i, found, err)
			return nil
		})
	}
	fail := func(i int, _ cloud.Instance, err error) { hand(i, func() (cloud.Instance, error) { return nil, err }) }
	for _, z := range c.zones(refs, fail) {
		var err error
		if many := len(z.wanted) >= minListed; len(refs) >= minListed && len(z.wanted) > 1 {
			err = z.listByName(ctx, func(w wanted, described *compute.Instance) {
				hand(w.index, func() (cloud.Instance, error) { return c.instance(w.target, described, many) })
			})
		}
		for _, w := range z.rest() {
			if err != nil {
				fail(w.index, nil, err)
			} else {
				hand(w.index, func() (cloud.Instance, error) { return c.get(ctx, w.target) })
			}
		}
	}
	_ = group.Wait() // no goroutine fails
}

// wanted is a VM with its index among the refs.
type wanted struct {
	target
	index int
}

// zone holds those of a read's VMs in one zone that no list has shown yet, by name.
type zone struct {
	client *client
	name   string
	wanted map[string][]wanted
}

// zones sorts the refs by zone, and reports those that name no VM of ours to each.
func (c *client) zones(refs []cloud.Ref, each func(int, cloud.Instance, error)) map[string]*zone {
	zones := map[string]*zone{}
	for i, ref := range refs {
		t, err := parseRef(ref, c.project)
		if err != nil {
			each(i, nil, err)
			continue
		}
		if zones[t.zone] == nil {
			zones[t.zone] = &zone{client: c, name: t.zone, wanted: map[string][]wanted{}}
		}
		zones[t.zone].wanted[t.name] = append(zones[t.zone].wanted[t.name], wanted{t, i})
	}
	return zones
}

func (z *zone) names() []string { return slices.Sorted(maps.Keys(z.wanted)) }

func (z *zone) rest() []wanted { return slices.Concat(slices.Collect(maps.Values(z.wanted))...) }
