package gcp

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// instanceFields must keep all the metadata, since a write sends it back.
	instanceFields = "id,name,status,lastStartTimestamp,tags/items,metadata"
	// pageSize is half of what the API allows, as a page holds the userdata of all its VMs.
	pageSize = 250
)

func (c *client) Read(ctx context.Context, ref cloud.Ref) (cloud.Instance, error) {
	t, err := parseRef(ref, c.project)
	if err != nil {
		return nil, err
	}
	described, err := send(ctx, c, getMethod, c.service.Instances.Get(t.project, t.zone, t.name).Fields(instanceFields))
	if cloud.KindOf(err) == cloud.NotFound {
		return nil, missing(t.location)
	}
	if err != nil {
		return nil, err
	}
	return c.instance(t, described)
}

func missing(l location) error {
	return cloud.Errorf(cloud.NotFound, "Compute Engine knows no instance %s in %s/%s", l.name, l.project, l.zone)
}

func (c *client) ReadBatch(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	cloud.ReadEach(ctx, c, refs, each)
}

func (c *client) ReadAll(ctx context.Context, refs []cloud.Ref, each func(int, cloud.Instance, error)) {
	targets := make([]target, len(refs))
	zones := map[string]map[string][]int{} // the indexes of refs, by zone and name
	for i, ref := range refs {
		t, err := parseRef(ref, c.project)
		if err != nil {
			each(i, nil, err)
			continue
		}
		if zones[t.zone] == nil {
			zones[t.zone] = map[string][]int{}
		}
		targets[i], zones[t.zone][t.name] = t, append(zones[t.zone][t.name], i)
	}
	for zone, wanted := range zones {
		err := c.list(ctx, zone, commonPrefix(slices.Collect(maps.Keys(wanted))), func(described *compute.Instance) {
			for _, i := range wanted[described.Name] {
				found, err := c.instance(targets[i], described)
				each(i, found, err)
			}
			delete(wanted, described.Name)
		})
		for _, indexes := range wanted {
			for _, i := range indexes {
				if err != nil {
					each(i, nil, err)
				} else {
					each(i, nil, missing(targets[i].location))
				}
			}
		}
	}
}

// list visits a zone's VMs whose names have the prefix, which keeps out most other clusters of the project.
func (c *client) list(ctx context.Context, zone, prefix string, visit func(*compute.Instance)) error {
	call := c.service.Instances.List(c.project, zone).MaxResults(pageSize).Fields("nextPageToken,items(" + instanceFields + ")")
	if prefix != "" {
		call.Filter("name eq " + prefix + ".*")
	}
	for token := ""; ; call.PageToken(token) {
		var page *compute.InstanceList
		err := cloud.Patiently(ctx, func() (err error) {
			page, err = send(ctx, c, listMethod, call)
			return err
		})
		if err != nil {
			return err
		}
		for _, described := range page.Items {
			if described != nil {
				visit(described)
			}
		}
		if page.NextPageToken == "" || page.NextPageToken == token {
			return nil
		}
		token = page.NextPageToken
	}
}

func commonPrefix(names []string) string {
	low, high := slices.Min(names), slices.Max(names)
	n := 0
	for n < len(low) && low[n] == high[n] {
		n++
	}
	return low[:n]
}
