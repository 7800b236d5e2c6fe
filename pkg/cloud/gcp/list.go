package gcp

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	// maxPage is half of what the API allows, as a page holds the userdata of all its VMs.
	maxPage = 250
	// maxPattern keeps a URL within 2,048 bytes, the longest that Google's Python client sends.
	maxPattern = 1200
)

// listByName lists the wanted VMs and no others. A list that is refused is no error: the VMs can still be got one by one.
func (z *zone) listByName(ctx context.Context, visit func(wanted, *compute.Instance)) error {
	once := func(_ context.Context, read func() error) error { return read() }
	for names := z.names(); len(names) > 0 && time.Since(time.Unix(z.client.listRefusedAt.Load(), 0)) > listAgainAfter; {
		n := len(names)
		for n > 1 && len(url.QueryEscape(anyOf(names[:n]))) > maxPattern {
			n = n * 3 / 4
		}
		switch err := z.list(ctx, anyOf(names[:n]), once, visit); cloud.KindOf(err) {
		case "":
			names = names[n:]
		case cloud.Forbidden, cloud.Refused:
			z.client.listRefusedAt.Store(time.Now().Unix())
		default:
			return err
		}
	}
	return nil
}

// list visits the wanted VMs whose names match the pattern, and crosses them off. It asks for each page through try.
func (z *zone) list(ctx context.Context, pattern string, try func(context.Context, func() error) error, visit func(wanted, *compute.Instance)) error {
	c := z.client
	call := c.service.Instances.List(c.project, z.name).Filter(`name eq "` + pattern + `"`).Fields("nextPageToken,items(" + instanceFields + ")")
	for token := ""; ; {
		var page *compute.InstanceList
		halvings := c.halvings.Load()
		size := int64(maxPage >> halvings)
		err := try(ctx, func() (err error) {
			page, err = send(ctx, c, listMethod, call.MaxResults(size))
			return err
		})
		if errors.Is(err, errTooLong) && size > 1 {
			c.halvings.CompareAndSwap(halvings, halvings+1)
			continue
		}
		if err != nil {
			return err
		}
		for _, described := range page.Items {
			if described != nil {
				for _, w := range z.wanted[described.Name] {
					visit(w, described)
				}
				delete(z.wanted, described.Name)
			}
		}
		if page.NextPageToken == "" || page.NextPageToken == token {
			return nil
		}
		token = page.NextPageToken
		call.PageToken(token)
	}
}

// anyOf is the RE2 pattern for just those sorted names. isName lets through nothing that needs an escape.
func anyOf(names []string) string {
	prefix := commonPrefix(names)
	ends := make([]string, len(names))
	for i, name := range names {
		ends[i] = name[len(prefix):]
	}
	return prefix + "(" + strings.Join(ends, "|") + ")"
}

// commonPrefix needs the names sorted.
func commonPrefix(names []string) string {
	first, last := names[0], names[len(names)-1]
	n := 0
	for n < len(first) && first[n] == last[n] {
		n++
	}
	return first[:n]
}
