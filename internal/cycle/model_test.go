package cycle

import (
	"errors"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// The model's clock stands still, and what has happened moves into the past.
var (
	now      = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	launched = now.Add(-24 * time.Hour)
	timing   = Timing{DrainTimeout: 10 * time.Minute, RestartTimeout: 10 * time.Minute, BalancerDelay: time.Minute, PollInterval: time.Second}
)

const (
	// aWhile is longer than reads may lag, and tooLong than every timeout.
	aWhile  = 3 * time.Minute
	tooLong = 12 * time.Minute
)

// vm is what the cloud can show of the VM.
type vm struct {
	power      cloud.Power
	relaunched bool
	userdata   string
}

// world is all but the process and what it has stored.
type world struct {
	vm vm
	// stale is what a lagging read shows: the VM before its last change.
	stale vm

	booted, nodeDown, nodeDead bool
	pods, marked, tainted      bool

	want                       string
	optedOut                   bool
	failed, deleting, vanished bool

	listed, halted, exiting, ended bool
	// stopped is set once a stop has taken effect, ranAgain once a start has, and restored once an old record is back.
	stopped, ranAgain, restored bool
	// harmed is set once something has happened that is worth a halt.
	harmed bool
	faults int8
}

// system is one state of the search.
type system struct {
	world
	State
	stored record.Restart
	// breach says which rule the last move broke.
	breach string
}

func start(faults int) system {
	running := vm{power: cloud.Running, userdata: "script"}
	s := system{
		world:  world{vm: running, stale: running, pods: true, want: "blank", listed: true, faults: int8(faults)},
		stored: record.Restart{Step: record.Cordon, BootID: "first", LaunchedAt: launched, BeganAt: now},
	}
	return s.adopt()
}

func (s system) adopt() system {
	s.State, s.exiting = Adopt(s.stored, s.listed, now), false
	return s
}

func (s *system) change(edit func(*vm)) {
	s.stale = s.vm
	edit(&s.vm)
}

func (v vm) status() cloud.Status {
	status := cloud.Status{Power: v.power, LaunchedAt: launched}
	if v.relaunched {
		status.LaunchedAt = launched.Add(time.Hour)
	}
	return status
}

func (s *system) bootID() string {
	if s.booted {
		return "second"
	}
	return "first"
}

// luck is how one effect goes.
type luck int

const (
	works luck = iota
	requestLost
	replyLost
	throttled
	denied
	staleRead
	// ignored is a write that is accepted and has no effect.
	ignored
	// noRoom is a drain that finds a successor Unschedulable.
	noRoom
)

var mishaps = map[luck]error{
	requestLost: cloud.Errorf(cloud.Transient, "no answer"),
	replyLost:   cloud.Errorf(cloud.Transient, "no answer"),
	throttled:   cloud.Errorf(cloud.Throttled, "slow down"),
	denied:      cloud.Errorf(cloud.Forbidden, "denied"),
}

// badLuck lists what can go wrong with each effect.
var badLuck = map[Effect][]luck{
	Save: {requestLost, replyLost}, SaveAndWait: {requestLost}, Mark: {requestLost, replyLost}, Unmark: {requestLost, replyLost}, Conclude: {requestLost},
	Review: {requestLost}, Evict: {requestLost, noRoom}, Exclude: {requestLost}, CheckDrain: {requestLost, noRoom}, ReadNode: {requestLost},
	Examine: {requestLost, denied, staleRead}, ReadPower: {requestLost, staleRead}, ReadBack: {requestLost, staleRead},
	Stop:  {requestLost, replyLost, throttled, denied},
	Write: {requestLost, replyLost, throttled, denied, ignored},
	Start: {requestLost, replyLost, throttled, denied},
}

// act carries out the pending effect as the executor would, and asks for the next.
func (s system) act(l luck) system {
	if s.Doing == Done {
		return s.adopt()
	}
	reply := Reply{Err: mishaps[l]}
	if reply.Err == nil || l == replyLost {
		done := s.perform(l)
		if reply.Err == nil {
			reply = done
		}
	}
	if s.Doing == ReadNode {
		reply.BootID = s.bootID()
	}
	unreadableForLong := s.Doing == ReadPower && l == requestLost && age(s.Since.Unreadable) > 0
	s.harmed = s.harmed || l == denied || l == ignored || s.Doing == Write && l != works || unreadableForLong
	if s.Doing == Wait || s.Doing == SaveAndWait {
		s.Since.Started = time.Time{} // enough polls have passed for another start
	}
	s.State, _ = timing.Next(s.State, Observation{
		Reply: reply, Want: s.want, MayWrite: !s.optedOut && !s.vanished, Exiting: s.exiting, Node: Node{BootID: s.bootID(), NotReady: s.nodeDown},
		Machine: Machine{Exists: !s.vanished, Seen: true, Failed: s.failed, Deleting: s.deleting, HealthTimeout: 10 * time.Minute},
	}, now)
	switch {
	case l == noRoom && reply.Err == nil && s.Then.IsZero():
		s.breach = "a drain that lacks room goes on"
	case s.Doing == Stop && s.exiting:
		s.breach = "a process that is exiting sends a stop"
	case s.Doing == Done && s.exiting && s.vm.power != cloud.Running && !s.harmed && !s.ranAgain:
		s.breach = "a process exits with its VM down"
	}
	return s
}

func (s *system) perform(l luck) (reply Reply) {
	shown := s.vm
	if l == staleRead {
		shown = s.stale
	}
	switch s.Doing {
	case Stop, ReadPower, Write, ReadBack, Start:
		return s.callCloud(l, shown)
	case Wait:
		return reply
	case ReadNode:
		if !s.booted || s.nodeDown {
			reply.Hold = "it is not back"
		}
		return reply
	}
	if s.exiting {
		return Reply{Err: errors.New("the context has ended")}
	}
	switch s.Doing {
	case Save, SaveAndWait:
		if !s.listed && !s.MayRelist() {
			return Reply{Err: ErrUnlisted}
		}
		s.stored, s.listed, s.halted = s.Restart, true, s.halted || s.Failure != ""
	case Review, ReviewCached:
		reply = Objection(!s.optedOut && !s.nodeDown && !s.deleting && !s.vanished && !s.failed && (!s.Examined || s.Step != record.Stop || s.vm.userdata != s.want), record.Outcome{})
		reply.BootID, reply.Tainted = s.bootID(), s.tainted
	case Mark:
		s.marked, s.tainted = true, true
	case Evict, CheckDrain:
		if l == noRoom {
			return Reply{CallOff: record.Outcome{State: record.Waiting, Reason: record.NoRoom}, BackOff: true}
		}
		if s.pods {
			reply.Hold = "a pod is left"
		}
		s.pods = s.pods && s.Doing != Evict
	case Exclude:
		reply.Excluded = true
	case Examine:
		reply.Status = shown.status()
	case Unmark:
		s.marked, s.tainted = false, false
	case Conclude:
		s.listed, s.ended = false, true
	}
	return reply
}

func (s *system) callCloud(l luck, shown vm) (reply Reply) {
	wrongState := Reply{Err: cloud.Errorf(cloud.Conflict, "the VM is in the wrong state")}
	switch power := s.vm.power; {
	case s.Doing == ReadPower:
		reply.Status = shown.status()
	case s.Doing == ReadBack:
		reply.Digest = shown.userdata
	case s.Doing == Stop && power == cloud.Running:
		switch {
		case s.stored.Step != record.Stop || s.stored.StopAt.IsZero():
			s.breach = "the VM is stopped without its stored intent"
		case s.stopped:
			s.breach = "the VM is stopped a second time"
		case s.pods || !s.marked:
			s.breach = "the VM is stopped before its node is drained"
		}
		s.stopped = true
		s.change(func(v *vm) { v.power = cloud.Stopping })
	case s.Doing == Write && power == cloud.Stopped:
		if reply.Digest = s.want; l != ignored {
			s.change(func(v *vm) { v.userdata = s.want })
		}
	case s.Doing == Start && power == cloud.Stopped:
		s.change(func(v *vm) { v.power, v.relaunched = cloud.Pending, true })
	case s.Doing == Write, s.Doing == Start && power == cloud.Stopping, s.Doing == Stop && power == cloud.Pending:
		return wrongState
	}
	return reply
}

// progress lets the VM or the node take its next step, and reports whether there was one.
func (s *system) progress() bool {
	switch {
	case s.vm.power == cloud.Stopping:
		s.change(func(v *vm) { v.power = cloud.Stopped })
		s.nodeDown = true
	case s.vm.power == cloud.Pending:
		s.change(func(v *vm) { v.power = cloud.Running })
		s.ranAgain = true
	case s.vm.power == cloud.Running && s.nodeDown && !s.nodeDead:
		s.booted, s.nodeDown = true, false
	default:
		return false
	}
	return true
}

// pass makes everything at least that old.
func (s *system) pass(d time.Duration) {
	t := &s.Since
	for _, at := range []*time.Time{
		&s.BeganAt, &s.ExcludedAt, &s.StopAt, &s.stored.BeganAt, &s.stored.ExcludedAt, &s.stored.StopAt, &t.Adopted, &t.Unreadable, &t.StopInDoubt, &t.Writing, &t.Started,
	} {
		if !at.IsZero() && at.After(now.Add(-d)) {
			*at = now.Add(-d)
		}
	}
	s.stale = s.vm
}

// event is something that may happen between any two effects. It reports whether it could.
type event struct {
	name   string
	happen func(*system) bool
}

func set(flag *bool) bool {
	was := *flag
	*flag = true
	return !was
}

var faults = []event{
	{"the process crashes", func(s *system) bool { *s = s.adopt(); return true }},
	{"the process is told to exit", func(s *system) bool { return set(&s.exiting) }},
	{"the machine opts out or in", func(s *system) bool { s.optedOut = !s.optedOut; return true }},
	{"the replacement changes", func(s *system) bool { was := s.want; s.want = "replacement"; return was == "blank" && s.Doing != Write }},
	{"the ledger is deleted", func(s *system) bool { was := s.listed; s.listed = false; return was }},
	{"our taint is removed", func(s *system) bool { was := s.tainted; s.tainted = false; return was }},
	{"a pod lands", func(s *system) bool { return s.Step == record.Stop && !s.stopped && s.Doing != Stop && set(&s.pods) }},
	{"the start falls back", func(s *system) bool {
		booting := s.vm.relaunched && !s.booted && s.vm.power != cloud.Stopped
		s.change(func(v *vm) { v.power = cloud.Stopped })
		return booting
	}},
	{"an old record comes back after a later restart", func(s *system) bool {
		later := vm{power: cloud.Running, relaunched: true, userdata: "an earlier replacement"}
		could := s.stored.Failure == "" && !s.harmed && !s.restored
		s.world = world{vm: later, stale: later, booted: true, stopped: true, restored: true, pods: true, want: "replacement", faults: s.faults}
		*s = s.adopt()
		return could
	}},
	{"a timeout passes", func(s *system) bool {
		s.pass(tooLong)
		s.harmed = true
		return s.Doing == Wait || s.Doing == SaveAndWait
	}},
	{"the node never comes back", func(s *system) bool { s.harmed = true; return s.nodeDown && set(&s.nodeDead) }},
	{"MCM fails the Machine", func(s *system) bool { s.harmed = true; return set(&s.failed) }},
	{"the Machine is being deleted", func(s *system) bool { s.harmed = true; return set(&s.deleting) }},
	{"the Machine vanishes", func(s *system) bool { s.harmed = true; return set(&s.vanished) }},
}
