package gcp

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// instanceFields must keep all the metadata, since a write sends it back.
	instanceFields = "id,name,status,lastStartTimestamp,tags/items,metadata"
	// maxPage is half of what the API allows, as a page holds the userdata of all its VMs.
	maxPage = 250
	// maxPattern keeps a URL within 2,048 bytes, the longest that Google's Python client sends.
	maxPattern = 1200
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
	described, err := send(ctx, c, getMethod, c.service.Instances.Get(t.project, t.zone, t.name).Fields(instanceFields))
	if cloud.KindOf(err) == cloud.NotFound {
		return nil, cloud.Errorf(cloud.NotFound, "Compute Engine knows no instance %s in %s/%s", t.name, t.project, t.zone)
	}
	if err != nil {
		return nil, err
	}
	return c.instance(t, described, false)
}

// ReadAll lists by the names' common prefix, which keeps out most other clusters of the project.
func (c *client) ReadAll(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	c.readMany(ctx, refs, each, func(z *zone) error {
		err := c.list(ctx, z, commonPrefix(z.wanted)+".*", cloud.Patiently)
		return cmp.Or[error](err, cloud.Errorf(cloud.NotFound, "Compute Engine knows no such instance in %s/%s", c.project, z.name))
	})
}

// ReadBatch lists by the names themselves, since a batch may be a small part of its cluster.
func (c *client) ReadBatch(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	once := func(_ context.Context, read func() error) error { return read() }
	c.readMany(ctx, refs, each, func(z *zone) error {
		if len(refs) < minListed || time.Since(time.Unix(c.listRefusedAt.Load(), 0)) < listAgainAfter {
			return nil
		}
		for left := slices.Clone(z.wanted); len(left) > 1; {
			n := len(left)
			for n > 1 && len(url.QueryEscape(anyOf(left[:n]))) > maxPattern {
				n = n * 3 / 4
			}
			if err := c.list(ctx, z, anyOf(left[:n]), once); cloud.KindOf(err) == cloud.Forbidden || cloud.KindOf(err) == cloud.Refused {
				c.listRefusedAt.Store(time.Now().Unix())
				return nil
			} else if err != nil {
				return err
			}
			left = left[n:]
		}
		return nil
	})
}

// zone holds the VMs of one zone that no list has shown yet, sorted by name.
type zone struct {
	name   string
	wanted []wanted
	found  func(wanted, *compute.Instance)
}

// wanted is a VM with its index among the refs.
type wanted struct {
	target
	index int
}

// readMany has each zone listed. A VM that the list has not shown gets its error, or else a Read of its own.
func (c *client) readMany(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error), list func(*zone) error) {
	// A send waits for a free worker, so a page is fetched only when the one before has been handed out.
	work := make(chan func())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer close(work)
	for range min(len(refs), cloud.Parallelism) {
		workers.Go(func() {
			for do := range work {
				do()
			}
		})
	}
	zones := map[string][]wanted{}
	for i, ref := range refs {
		if t, err := parseRef(ref, c.project); err != nil {
			each(i, nil, err)
		} else {
			zones[t.zone] = append(zones[t.zone], wanted{t, i})
		}
	}
	for name, all := range zones {
		slices.SortFunc(all, func(a, b wanted) int { return strings.Compare(a.name, b.name) })
		z := &zone{name: name, wanted: all, found: func(w wanted, described *compute.Instance) {
			found, err := c.instance(w.target, described, len(all) >= minListed)
			work <- func() { each(w.index, found, err) }
		}}
		err := list(z)
		for _, w := range z.wanted {
			work <- func() {
				found, err := cloud.Instance(nil), err
				if err == nil {
					found, err = c.Read(ctx, refs[w.index])
				}
				each(w.index, found, err)
			}
		}
	}
}

// list finds the wanted VMs whose names match the pattern, and crosses them off. It asks for each page through try.
func (c *client) list(ctx context.Context, z *zone, pattern string, try func(context.Context, func() error) error) error {
	call := c.service.Instances.List(c.project, z.name).Filter(`name eq "` + pattern + `"`).Fields("nextPageToken,items(" + instanceFields + ")")
	for token := ""; ; {
		var page *compute.InstanceList
		halvings := c.halvings.Load()
		err := try(ctx, func() (err error) {
			page, err = send(ctx, c, listMethod, call.MaxResults(maxPage>>halvings))
			return err
		})
		if errors.Is(err, errTooLong) && maxPage>>halvings > 1 {
			c.halvings.CompareAndSwap(halvings, halvings+1)
			continue
		}
		if err != nil {
			return err
		}
		shown := map[string]*compute.Instance{}
		for _, described := range page.Items {
			if described != nil {
				shown[described.Name] = described
			}
		}
		z.wanted = slices.DeleteFunc(z.wanted, func(w wanted) bool {
			if shown[w.name] != nil {
				z.found(w, shown[w.name])
			}
			return shown[w.name] != nil
		})
		if page.NextPageToken == "" || page.NextPageToken == token {
			return nil
		}
		token = page.NextPageToken
		call.PageToken(token)
	}
}

// anyOf is the RE2 pattern for just those VMs. isName lets through nothing that needs an escape.
func anyOf(sorted []wanted) string {
	prefix, ends := commonPrefix(sorted), make([]string, len(sorted))
	for i, w := range sorted {
		ends[i] = w.name[len(prefix):]
	}
	return prefix + "(" + strings.Join(ends, "|") + ")"
}

func commonPrefix(sorted []wanted) string {
	prefix := sorted[0].name
	for !strings.HasPrefix(sorted[len(sorted)-1].name, prefix) {
		prefix = prefix[:len(prefix)-1]
	}
	return prefix
}
