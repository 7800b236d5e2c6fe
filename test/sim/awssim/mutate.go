package awssim

import (
	"encoding/base64"
	"net/http"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

func wrongState(i *instance) *apiError {
	return badRequest("IncorrectInstanceState", "The instance '"+i.id+"' is not in a state that allows this.")
}

func (c *Cloud) modifyAttribute(r *request) (reply, *apiError) {
	found, err := c.named(r)
	if err != nil {
		return nil, err
	}
	i := found[0]
	value, notBase64 := base64.StdEncoding.DecodeString(r.form.Get("UserData.Value"))
	switch {
	case !r.form.Has("UserData.Value"):
		return nil, badRequest("InvalidParameterCombination", "No attributes specified.")
	case notBase64 != nil:
		return nil, badRequest("InvalidParameterValue", "Invalid BASE64 encoding of user data.")
	case len(value) > maxUserData:
		return nil, badRequest("InvalidParameterValue", "User data is limited to 16384 bytes")
	case i.power != cloud.Stopped:
		return nil, wrongState(i)
	case strikes(&i.RefuseModify):
		return nil, r.injected(sim.Refuse)
	case !strikes(&i.IgnoreModify):
		i.setUserData(value)
	}
	return struct {
		Return bool `xml:"return"`
	}{true}, nil
}

func (c *Cloud) stopInstances(r *request) (reply, *apiError) {
	return c.switchPower(r, c.stop, func(i *instance) *apiError {
		switch {
		case i.Lifecycle == "spot", i.InstanceStoreRoot:
			return badRequest("UnsupportedOperation", "You can't stop the instance '"+i.id+"'.")
		case i.StopProtected:
			return badRequest("OperationNotPermitted", "The instance '"+i.id+"' may not be stopped.")
		case i.power == cloud.Pending, i.power == cloud.Terminated:
			return wrongState(i)
		}
		return nil
	})
}

func (c *Cloud) startInstances(r *request) (reply, *apiError) {
	return c.switchPower(r, c.start, func(i *instance) *apiError {
		switch {
		case i.power == cloud.Stopping, i.power == cloud.Terminated:
			return wrongState(i)
		case i.power != cloud.Stopped:
			return nil
		case i.Type == BurstableType && i.Tenancy == "host" && i.UnlimitedCredits:
			return badRequest("InvalidParameterCombination", "Unlimited credits are not supported on Dedicated Hosts.")
		case i.Reservation != "" && c.reservations[i.Reservation].State != "active":
			return badRequest("ReservationCapacityExceeded", "The targeted reservation has no capacity.")
		case strikes(&i.NoCapacity):
			return &apiError{http.StatusInternalServerError, "InsufficientInstanceCapacity", "Insufficient capacity."}
		}
		return nil
	})
}

func (c *Cloud) switchPower(r *request, turn func(*instance), check func(*instance) *apiError) (reply, *apiError) {
	found, err := c.named(r)
	if err != nil {
		return nil, err
	}
	for _, i := range found {
		if err := check(i); err != nil {
			return nil, err
		}
	}
	type change struct {
		ID       string   `xml:"instanceId"`
		Current  powerXML `xml:"currentState"`
		Previous powerXML `xml:"previousState"`
	}
	var changes []change
	for _, i := range found {
		previous := i.power
		turn(i)
		changes = append(changes, change{i.id, powerOf(i.power), powerOf(previous)})
		go c.announce(i) // a slow listener must not hold up the reply
	}
	return struct {
		Changes []change `xml:"instancesSet>item"`
	}{changes}, nil
}
