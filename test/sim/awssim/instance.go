package awssim

import (
	"bytes"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// state is the part of an instance that reads can lag behind.
type state struct {
	power      cloud.Power
	reason     stateReasonXML
	launchedAt time.Time
	userData   []byte
}

// pastState is a state that reads go on seeing for a time.
type pastState struct {
	state
	until time.Time
}

type instance struct {
	Settings
	state
	name, id, region string
	serial           int
	bootID           string
	stops            int
	past             []pastState
	// epoch counts changes of power, so that a timer can tell that it was overtaken.
	epoch      int
	news       []sim.VM
	announcing bool
}

func (i *instance) zone() string { return i.region + "a" }

func (i *instance) dnsName() string {
	return fmt.Sprintf("ip-10-250-%d-%d.%s.compute.internal", i.serial>>8, i.serial&0xff, i.region)
}

func (i *instance) export() sim.VM {
	return sim.VM{
		Name:              i.name,
		MachineProviderID: "aws:///" + i.region + "/" + i.id,
		NodeProviderID:    "aws:///" + i.zone() + "/" + i.id,
		NodeName:          i.dnsName(),
		Power:             i.power,
		BootID:            i.bootID,
		Stops:             i.stops,
		UserData:          map[cloud.SlotName][]byte{Slot: bytes.Clone(i.userData)},
	}
}

// seen is the state that a read finds now.
func (i *instance) seen() state {
	for len(i.past) > 0 && (i.ReadLag == 0 || time.Now().After(i.past[0].until)) {
		i.past = i.past[1:]
	}
	if len(i.past) > 0 {
		return i.past[0].state
	}
	return i.state
}

// remember comes before each change of state.
func (i *instance) remember() {
	if i.ReadLag > 0 {
		i.past = append(i.past, pastState{i.state, time.Now().Add(i.ReadLag)})
	}
}

func (i *instance) setUserData(value []byte) {
	i.remember()
	i.userData = bytes.Clone(value)
}

func (i *instance) enter(power cloud.Power, reason stateReasonXML) {
	i.remember()
	i.power, i.reason = power, reason
	i.epoch++
	i.news = append(i.news, i.export())
}

var (
	userShutdown  = stateReasonXML{"Client.UserInitiatedShutdown", "Client.UserInitiatedShutdown: User initiated shutdown"}
	launchFailure = stateReasonXML{"Client.InternalError", "Client.InternalError: Client error on launch"}
)

func (c *Cloud) boot(i *instance) {
	i.bootID = uuid.NewString()
	i.enter(cloud.Running, stateReasonXML{})
}

func (c *Cloud) stop(i *instance) {
	if i.power == cloud.Running {
		i.stops++
		i.enter(cloud.Stopping, userShutdown)
		c.finishStop(i)
	}
}

func (c *Cloud) finishStop(i *instance) {
	c.later(i, c.options.StopDelay, func() {
		if !i.StuckStopping {
			i.enter(cloud.Stopped, userShutdown)
		}
	})
}

func (c *Cloud) start(i *instance) {
	if i.power != cloud.Stopped {
		return
	}
	i.enter(cloud.Pending, stateReasonXML{})
	// EC2 counts in seconds, and no real restart fits into one.
	if i.launchedAt = i.launchedAt.Add(time.Second); time.Now().After(i.launchedAt) {
		i.launchedAt = time.Now().Truncate(time.Second)
	}
	c.later(i, c.options.StartDelay, func() {
		if strikes(&i.FallBack) {
			i.enter(cloud.Stopped, launchFailure)
		} else {
			c.boot(i)
		}
	})
}

func (c *Cloud) terminate(i *instance) {
	if i.power != cloud.Terminated {
		i.enter(cloud.Terminated, userShutdown)
	}
}

// later takes the next step of a transition, unless the power has changed by then.
func (c *Cloud) later(i *instance, delay time.Duration, step func()) {
	epoch := i.epoch
	time.AfterFunc(delay, func() {
		c.mu.Lock()
		if i.epoch == epoch {
			step()
		}
		c.mu.Unlock()
		c.announce(i)
	})
}

func (c *Cloud) change(name string, edit func(*instance)) {
	c.mu.Lock()
	i := c.byName[name]
	if i == nil {
		c.mu.Unlock()
		return
	}
	edit(i)
	c.mu.Unlock()
	c.announce(i)
}

// announce tells the listeners the news, unless another goroutine is at it.
func (c *Cloud) announce(i *instance) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i.announcing {
		return
	}
	i.announcing = true
	for len(i.news) > 0 && !c.closed {
		vm, listeners := i.news[0], c.listeners
		i.news = i.news[1:]
		c.mu.Unlock()
		for _, listener := range listeners {
			listener(vm)
		}
		c.mu.Lock()
	}
	i.news, i.announcing = nil, false
}
