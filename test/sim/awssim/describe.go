package awssim

import (
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"time"
)

const (
	maxFilterValues = 200
	minResults      = 5
	maxResults      = 1000
)

func (c *Cloud) describeInstances(r *request) (reply, *apiError) {
	found, err := c.selected(r)
	if err != nil {
		return nil, err
	}
	var page struct {
		Reservations []reservationXML `xml:"reservationSet>item"`
		NextToken    string           `xml:"nextToken,omitempty"`
	}
	if r.form.Has("MaxResults") {
		size, err := strconv.Atoi(r.form.Get("MaxResults"))
		switch {
		case len(r.instanceIDs()) > 0:
			return nil, badRequest("InvalidParameterCombination", "The parameter instancesSet cannot be used with the parameter maxResults")
		case err != nil || size < minResults || size > maxResults:
			return nil, badRequest("InvalidParameterValue", "The value of maxResults is invalid.")
		}
		found = slices.DeleteFunc(found, func(i *instance) bool { return i.id < r.form.Get("NextToken") })
		if size = min(size, c.options.MaxPage); len(found) > size {
			found, page.NextToken = found[:size], found[size].id
		}
	}
	for _, i := range found {
		page.Reservations = append(page.Reservations, reservationXML{"r" + i.id[1:], i.Account, i.describe()})
	}
	return page, nil
}

// selected applies the IDs or the filter of a call. A filter passes over unknown IDs.
func (c *Cloud) selected(r *request) ([]*instance, *apiError) {
	if len(r.instanceIDs()) > 0 {
		return c.named(r)
	}
	ids := r.list("Filter.1.Value")
	switch {
	case !r.form.Has("Filter.1.Name"):
		ids = slices.Collect(maps.Keys(c.byID))
	case r.form.Get("Filter.1.Name") != "instance-id", r.form.Has("Filter.2.Name"):
		return nil, badRequest("InvalidParameterValue", "The filter is invalid")
	case len(ids) > maxFilterValues:
		return nil, badRequest("FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
	}
	slices.Sort(ids)
	var found []*instance
	for _, id := range slices.Compact(ids) {
		if r.sees(c.byID[id]) {
			found = append(found, c.byID[id])
		}
	}
	return found, nil
}

func (c *Cloud) describeAttribute(r *request) (reply, *apiError) {
	found, err := c.named(r)
	if err != nil {
		return nil, err
	}
	type value struct {
		Value string `xml:"value,omitempty"`
	}
	i := found[0]
	attribute := struct {
		ID             string `xml:"instanceId"`
		UserData       *value `xml:"userData"`
		DisableAPIStop *value `xml:"disableApiStop"`
	}{ID: i.id}
	switch r.form.Get("Attribute") {
	case "userData":
		attribute.UserData = &value{base64.StdEncoding.EncodeToString(i.seen().userData)}
	case "disableApiStop":
		attribute.DisableAPIStop = &value{strconv.FormatBool(i.StopProtected)}
	default:
		return nil, badRequest("InvalidParameterValue", "Unknown attribute.")
	}
	return attribute, nil
}

func (c *Cloud) describeTypes(r *request) (reply, *apiError) {
	var page struct {
		Types []instanceTypeXML `xml:"instanceTypeSet>item"`
	}
	for _, name := range r.list("InstanceType") {
		info, known := instanceTypes[name]
		if !known {
			return nil, badRequest("InvalidInstanceType", "The following supplied instance types do not exist: ["+name+"]")
		}
		page.Types = append(page.Types, info)
	}
	return page, nil
}

func (c *Cloud) describeReservations(r *request) (reply, *apiError) {
	type item struct {
		ID            string     `xml:"capacityReservationId"`
		State         string     `xml:"state"`
		Ends          *time.Time `xml:"endDate"`
		Interruptible bool       `xml:"interruptible"`
	}
	var page struct {
		Items []item `xml:"capacityReservationSet>item"`
	}
	for _, id := range r.list("CapacityReservationId") {
		reservation, known := c.reservations[id]
		if !known {
			return nil, badRequest("InvalidCapacityReservationId.NotFound", "The capacity reservation ID '"+id+"' was not found")
		}
		found := item{ID: id, State: reservation.State, Interruptible: reservation.Interruptible}
		if !reservation.Ends.IsZero() {
			found.Ends = new(reservation.Ends.UTC())
		}
		page.Items = append(page.Items, found)
	}
	return page, nil
}

func (c *Cloud) describeCredits(r *request) (reply, *apiError) {
	found, err := c.named(r)
	if err != nil {
		return nil, err
	}
	type item struct {
		ID      string `xml:"instanceId"`
		Credits string `xml:"cpuCredits"`
	}
	var page struct {
		Items []item `xml:"instanceCreditSpecificationSet>item"`
	}
	for _, i := range found {
		credits := "standard"
		if i.UnlimitedCredits {
			credits = "unlimited"
		}
		page.Items = append(page.Items, item{i.id, credits})
	}
	return page, nil
}
