package gcpsim

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	maxResults     = 500
	instanceFields = "kind,id,name,zone,selfLink,status,lastStartTimestamp,tags(items),metadata(kind,fingerprint,items(key,value))"
	timeFormat     = "2006-01-02T15:04:05.000-07:00"
)

var (
	instanceSchema = schema(instanceFields)
	listSchema     = schema("kind,nextPageToken,items(" + instanceFields + ")")
	// nameFilter is the one kind of filter that is served: RE2 for the whole name. Parentheses
	// also group expressions, so they are taken as part of the pattern only within quotes.
	nameFilter = regexp.MustCompile(`^name eq (?:"([^"]+)"|'([^']+)'|([^"'()]+))$`)
)

func (i *instance) describe() object {
	zone := "https://www.googleapis.com/compute/v1/projects/" + i.project + "/zones/" + i.zone
	// The API leaves out empty lists.
	tags, metadata := object{}, object{"kind": "compute#metadata", "fingerprint": i.fingerprint}
	if len(i.Tags) > 0 {
		tags["items"] = i.Tags
	}
	var items []object
	for _, it := range i.items {
		entry := object{"key": it.Key}
		if it.Value != nil {
			entry["value"] = *it.Value
		}
		items = append(items, entry)
	}
	if items != nil {
		metadata["items"] = items
	}
	status := "RUNNING"
	if i.power == cloud.Stopped {
		status = "TERMINATED"
	}
	return object{
		"kind": "compute#instance", "id": i.id, "name": i.name, "zone": zone, "selfLink": zone + "/instances/" + i.name,
		"status": status, "lastStartTimestamp": i.startedAt.Format(timeFormat), "tags": tags, "metadata": metadata,
	}
}

func (c *Cloud) get(r *request) (object, *apiError) {
	i, err := c.find(r)
	if err != nil {
		return nil, err
	}
	return i.describe(), nil
}

func (c *Cloud) list(r *request) (object, *apiError) {
	size, err := strconv.Atoi(cmp.Or(r.query.Get("maxResults"), "0"))
	if err != nil || size < 0 || size > maxResults {
		return nil, invalid("invalid", "Invalid value for field 'maxResults'.")
	}
	size = min(cmp.Or(size, maxResults), c.options.MaxPage)
	literal := nameFilter.FindStringSubmatch(cmp.Or(r.query.Get("filter"), "name eq .*"))
	if literal == nil {
		return nil, invalid("invalid", "Invalid list filter expression.")
	}
	filter, err := regexp.Compile("^(?:" + strings.Join(literal[1:], "") + ")$")
	if err != nil {
		return nil, invalid("invalid", "Invalid list filter expression.")
	}
	var found []*instance
	from := r.query.Get("pageToken")
	for _, i := range c.byName {
		if i.project == r.project && i.zone == r.zone && i.name >= from && filter.MatchString(i.name) {
			found = append(found, i)
		}
	}
	slices.SortFunc(found, compareNames)
	page := object{"kind": "compute#instanceList"}
	if len(found) > size {
		found, page["nextPageToken"] = found[:size], found[size].name
	}
	var items []object
	for _, i := range found {
		items = append(items, i.describe())
	}
	if items != nil {
		page["items"] = items
	}
	return page, nil
}

func (c *Cloud) testPermissions(r *request) (object, *apiError) {
	var body struct{ Permissions []string }
	if json.Unmarshal(r.body, &body) != nil {
		return nil, invalid("parseError", "Invalid JSON payload received.")
	}
	if slices.ContainsFunc(body.Permissions, func(p string) bool { return !strings.HasPrefix(p, "compute.instances.") }) {
		return nil, invalid("invalid", "A permission is not valid for this resource.")
	}
	if held := slices.DeleteFunc(body.Permissions, func(p string) bool { return c.denied[p] > 0 }); len(held) > 0 {
		return object{"permissions": held}, nil
	}
	return object{}, nil
}
