package cycle

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

var maxFaults = flag.Int("faults", 2, "how many faults one restart may meet; each further one takes about eight times as long")

// key tells the states apart that can behave differently.
type key struct {
	world
	current, stored           restartKey
	doing                     Effect
	stop, write               Request
	status                    vm
	booted, unsaved, examined bool
	ages                      [4]int8
}

type restartKey struct {
	step                           record.Reason
	sent, written                  string
	ages                           [3]int8
	failed, lost, calledOff, later bool
}

func age(at time.Time) int8 {
	if at.IsZero() {
		return -1
	}
	return int8(now.Sub(at) / time.Minute)
}

func keyOf(r record.Restart) restartKey {
	return restartKey{
		r.Step, ptr.Deref(r.Sent, ""), ptr.Deref(r.Written, ""), [3]int8{age(r.BeganAt), age(r.ExcludedAt), age(r.StopAt)},
		r.Failure != "", r.NodeLost, !r.Then.IsZero(), r.BackOff,
	}
}

func (s *system) key() key {
	t := s.Since
	return key{
		s.world, keyOf(s.Restart), keyOf(s.stored), s.Doing, s.Stop, s.Write, vm{power: s.Status.Power, relaunched: s.Status.LaunchedAt.After(launched)},
		s.Booted, s.Unsaved, s.Examined, [4]int8{age(t.Adopted), age(t.Unreadable), age(t.StopInDoubt), age(t.Writing)},
	}
}

func (s *system) waiting() bool { return s.Doing == Wait || s.Doing == SaveAndWait }

// successors visits every state that one move leads to.
func (s system) successors(visit func(move string, next system)) {
	visit("", s.act(works))
	if next := s; next.progress() {
		visit("the VM or node moves on", next)
	}
	if next := s; s.waiting() {
		next.pass(aWhile)
		visit("a while passes", next)
	}
	if s.faults == 0 {
		return
	}
	s.faults--
	for _, l := range badLuck[s.Doing] {
		visit([]string{"", "the request is lost", "the reply is lost", "throttled", "denied", "a stale read", "the write is ignored", "a successor has no room"}[l], s.act(l))
	}
	for _, fault := range faults {
		if next := s; fault.happen(&next) {
			visit(fault.name, next)
		}
	}
}

// unsafe names a rule that the state breaks.
func (s *system) unsafe() string {
	switch {
	case s.breach != "":
		return s.breach
	case s.Written != nil && *s.Written != s.vm.userdata:
		return "a write counts as confirmed that the VM does not hold"
	case s.Failure != "" && !s.harmed:
		return "the pool is halted with nothing wrong: " + s.Failure
	case !s.ended:
		return ""
	case s.marked:
		return "the restart has ended with our marks on the node"
	case s.deleting, s.ranAgain && s.halted: // a VM that has run can go down again at any time
	case s.vm.power != cloud.Running:
		return "the restart has ended with the VM " + string(s.vm.power)
	case s.nodeDead && !s.halted:
		return "the node is lost, and its pool is not halted"
	}
	return ""
}

// search holds the states that were reached, each with the move that led to it first.
type search struct {
	states []system
	moves  []string
	from   []int
	seen   map[key]struct{}
	// ends holds the states from which the restart is known to end once the faults do.
	ends map[key]struct{}
}

// settles runs on with no further fault, and reports whether the restart ends.
func (x *search) settles(s system) bool {
	var path []key
	for s.faults = 0; !s.ended; s = s.act(works) {
		k := s.key()
		if _, known := x.ends[k]; known {
			break
		}
		if path = append(path, k); len(path) > 300 {
			return false
		}
		// Time passes only when nothing else can, and no further than it must.
		if s.waiting() && !s.progress() {
			if s.pass(aWhile); s.key() == k && slices.Contains(path[:len(path)-1], k) {
				s.pass(tooLong)
			}
		}
	}
	for _, k := range path {
		x.ends[k] = struct{}{}
	}
	return true
}

func (x *search) trace(at int) string {
	var lines []string
	for ; at >= 0; at = x.from[at] {
		s := x.states[at]
		lines = append(lines, fmt.Sprintf("%-48s step %s, effect %d, stop %d, VM %v", x.moves[at], s.Step, s.Doing, s.Stop, s.vm))
	}
	slices.Reverse(lines)
	return strings.Join(lines, "\n")
}

// The search is breadth first, so a failure comes with the shortest way to it.
func TestEveryOrderOfRepliesAndFaults(t *testing.T) {
	x := &search{seen: map[key]struct{}{}, ends: map[key]struct{}{}}
	at, scrubbed, halted := -1, 0, 0
	reach := func(move string, s system) {
		k := s.key()
		if _, known := x.seen[k]; known && s.breach == "" {
			return
		}
		x.seen[k], x.states, x.moves, x.from = struct{}{}, append(x.states, s), append(x.moves, move), append(x.from, at)
		if why := s.unsafe(); why != "" {
			t.Fatalf("%s:\n%s", why, x.trace(len(x.states)-1))
		}
		if !x.settles(s) {
			t.Fatalf("the restart never ends after:\n%s", x.trace(len(x.states)-1))
		}
	}
	reach("admitted", start(*maxFaults))
	for at = 0; at < len(x.states); at++ {
		switch s := x.states[at]; {
		case !s.ended:
			s.successors(reach)
		case s.halted:
			halted++
		case s.Written != nil:
			scrubbed++
		}
	}
	t.Logf("%d states with up to %d faults; %d end scrubbed and %d halted", len(x.states), *maxFaults, scrubbed, halted)
	if scrubbed == 0 || halted == 0 {
		t.Error("the model misses one of those endings")
	}
}

func TestAClockThatJumpsDelaysNoStart(t *testing.T) {
	for _, jump := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		s := State{Restart: record.Restart{Step: record.Start, LaunchedAt: launched, StopAt: now}, Stop: Accepted, Since: Timers{Started: now}}
		stopped := Observation{Reply: Reply{Status: cloud.Status{Power: cloud.Stopped, LaunchedAt: launched}}, Machine: Machine{Exists: true}}
		at := now.Add(jump)
		for effect := Wait; effect != Start; {
			if s, effect = timing.Next(s, stopped, at); effect == SaveAndWait {
				at = at.Add(timing.PollInterval)
			}
			if at.Sub(now.Add(jump)) > 2*timing.startInterval() {
				t.Fatalf("no start is sent after a jump of %s", jump)
			}
		}
	}
}
