package controller

import (
	"container/list"
	"sync"
)

const (
	// laneWidth is how many workers one cloud account may occupy.
	laneWidth = 8
	// allLanes leaves some workers to what needs no cloud. An account with none in use may go beyond it.
	allLanes = workers - 2*laneWidth
)

// lanes keeps a slow account from occupying every worker. A machine that finds
// its lane full is parked, at no cost, and queued again when its turn comes.
type lanes struct {
	wake func(machine string)

	mu       sync.Mutex
	accounts map[string]*lane
	// tickets holds the machines that are parked, woken or working.
	tickets map[string]*ticket
	working int
}

type lane struct {
	account string
	// taken counts the machines that are woken or working.
	taken  int
	parked list.List
}

type ticket struct {
	lane *lane
	// parked is the machine's place in the lane's list, while it has one.
	parked *list.Element
	// fresh is set while the reconcile that parked the machine lasts: the ticket is for its next.
	fresh bool
}

// enter reports whether the machine may call its cloud now. If not, it is woken later.
func (l *lanes) enter(account, machine string, first bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounts == nil {
		l.accounts, l.tickets = map[string]*lane{}, map[string]*ticket{}
	}
	if t := l.tickets[machine]; t != nil {
		t.fresh = t.parked != nil
		if t.parked != nil && first {
			t.lane.parked.MoveToFront(t.parked)
		}
		return t.parked == nil
	}
	if l.accounts[account] == nil {
		l.accounts[account] = &lane{account: account}
	}
	t := &ticket{lane: l.accounts[account]}
	l.tickets[machine] = t
	switch {
	case l.hasRoom(t.lane):
		t.lane.taken++
		l.working++
		return true
	case first:
		t.parked = t.lane.parked.PushFront(machine)
	default:
		t.parked = t.lane.parked.PushBack(machine)
	}
	t.fresh = true
	return false
}

func (l *lanes) hasRoom(ln *lane) bool {
	return ln.taken == 0 || ln.taken < laneWidth && l.working < allLanes
}

// leave ends a reconcile. It gives up the machine's ticket, used or not, unless that reconcile was the one to park it.
func (l *lanes) leave(machine string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tickets[machine]
	switch {
	case t == nil:
		return
	case t.fresh:
		t.fresh = false
		return
	case t.parked != nil:
		t.lane.parked.Remove(t.parked)
	default:
		t.lane.taken--
		l.working--
	}
	delete(l.tickets, machine)
	for t.lane.parked.Len() > 0 && l.hasRoom(t.lane) {
		next := t.lane.parked.Remove(t.lane.parked.Front()).(string)
		l.tickets[next].parked = nil
		t.lane.taken++
		l.working++
		l.wake(next)
	}
	if t.lane.taken == 0 {
		delete(l.accounts, t.lane.account)
	}
}

// isParked reports whether the machine's current reconcile found its lane full.
func (l *lanes) isParked(machine string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tickets[machine] != nil && l.tickets[machine].fresh
}

func (l *lanes) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.working > 0
}
