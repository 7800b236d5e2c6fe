package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

// Remedy is the part of Decide that judges the VM: what enforce would do to it
// once it has bootstrapped and its turn has come. It needs Input.VM, and no Node.
func Remedy(in Input) Plan {
	want := in.Policy.Digest()
	values := map[cloud.SlotName][]byte{}
	for _, slot := range in.VM.Slots {
		switch {
		case !in.ours(slot, want) || holds(slot, want):
		case slot.NeededAtBoot != "":
			return in.neededAtBoot(slot.NeededAtBoot)
		case want == "":
			values[slot.Name] = slot.Blank
		default:
			values[slot.Name] = []byte(in.Policy.Replacement)
		}
	}
	if len(values) == 0 {
		return in.slotsDone(want)
	}
	if (in.VM.NeedsRestart || in.earlierScrub().Repeated) && in.drifting() {
		return in.driftReport()
	}
	method := Write
	if in.VM.NeedsRestart {
		method = Restart
		if verdict := in.firstFailure(Never); verdict.Result == record.Fail {
			return in.report(verdict.Outcome)
		}
	}
	if power := in.VM.Status.Power; power != cloud.Running && (method == Restart || power == cloud.Terminated) {
		return in.report(record.Outcomef(record.Waiting, record.VMNotRunning, "The VM is %s, and not by us, so it is left alone until it runs.", power))
	}
	return Plan{Action: method, Method: method, Values: values}
}

// Intent returns the record to store before a write, where the slot would not show afterwards that it was ours.
func (in Input) Intent(p Plan) (intent record.Record, needed bool) {
	want := in.Policy.Digest()
	if p.Action != Write || ptr.Equal(in.writing(), &want) || !slices.ContainsFunc(in.VM.Slots, func(slot Slot) bool { return slot.Shared }) {
		return intent, false
	}
	intent = in.Conclude(record.Outcomef(record.Waiting, record.Writing, "The userdata is being written."))
	intent.Writing = &want
	return intent, true
}

// Drifted reports whether a VM that is recorded as scrubbed holds anything but what was put there.
func Drifted(in Input) bool {
	stored := in.Machine.OwnRecord()
	if stored == nil || stored.Scrub == nil || in.replacedVM() {
		return false
	}
	var put string
	if stored.Scrub.Content != nil {
		put = *stored.Scrub.Content
	}
	return slices.ContainsFunc(in.VM.Slots, func(slot Slot) bool { return in.ours(slot, put) && !holds(slot, put) })
}

func holds(slot Slot, want string) bool {
	return want == "" && slot.IsBlank || want != "" && slot.Digest == want
}

// ours reports whether the slot is one that we may write.
func (in Input) ours(slot Slot, want string) bool {
	if !slot.Shared {
		return !slot.Declared
	}
	earlier := cmp.Or(in.writing(), in.earlierScrub().Content)
	if slot.Digest == "" {
		// A replacement in a slot that MCM never used would expose more, not less.
		return in.Wrote || earlier != nil
	}
	return slot.FromMCM || slot.Digest == want || ptr.Equal(&slot.Digest, earlier) || ptr.Equal(&slot.Digest, in.earlierScrub().Content)
}

// writing returns the digest of a write that the record announced.
func (in Input) writing() *string {
	if stored := in.Machine.OwnRecord(); stored != nil {
		return stored.Writing
	}
	return nil
}

func (in Input) earlierScrub() record.Scrub {
	if stored := in.Machine.OwnRecord(); stored != nil && stored.Scrub != nil && !in.replacedVM() {
		return *stored.Scrub
	}
	return record.Scrub{}
}

func (in Input) neededAtBoot(why string) Plan {
	return in.report(record.Outcomef(record.Skipped, record.NeededAtBoot, "The userdata stays, because %s. Nothing to do.", why))
}

// slotsDone judges a VM whose slots need no write.
func (in Input) slotsDone(want string) Plan {
	earlier, hidden := in.earlierScrub(), in.VM.HiddenCopy
	wrote := in.Wrote || ptr.Equal(in.writing(), &want)
	// Whatever a slot held since the wipe may have reached the disk at a boot.
	stillWiped := earlier.GuestWiped && (!in.VM.Refetched || !wrote && !earlier.Drifted && ptr.Equal(earlier.Content, &want))
	scrub := record.Scrub{Reason: record.AlreadyClean, GuestWiped: in.Wiped || stillWiped}
	if hidden == "" || slices.ContainsFunc(in.VM.Slots, func(slot Slot) bool { return in.ours(slot, want) }) {
		scrub.Content = &want
	}
	switch {
	case scrub.GuestWiped:
		scrub.Reason = record.GuestCopiesWiped
	case wrote:
		scrub.Reason = written(want)
	case earlier.Content != nil && *earlier.Content == want:
		scrub.Reason = earlier.Reason
	}
	foreign := slices.ContainsFunc(in.VM.Slots, func(slot Slot) bool { return !slot.IsBlank && !in.ours(slot, want) })

	var p Plan
	switch wipe := (hidden != "" || in.VM.Refetched && in.NodeWipe) && in.Policy.GuestCopies == policy.Wipe && !scrub.GuestWiped; {
	case wipe && in.VM.HiddenCopyNeeded != "":
		p = in.neededAtBoot(in.VM.HiddenCopyNeeded)
	case wipe && in.VM.NoAgent:
		p = in.report(record.Outcomef(record.Skipped, record.NoGuestAgent,
			"The VM has no ready guest agent, so %s cannot wipe its copies of %s. %s", in.VM.Provider, hidden, enableNodeWipe))
	case wipe:
		p = Plan{Action: Wipe, Method: Wipe}
	case scrub.Content != nil || scrub.GuestWiped:
		p = in.report(record.Outcome{State: record.Scrubbed, Reason: scrub.Reason, Message: in.scrubbedMessage(scrub, foreign)})
	case foreign:
		p = in.report(record.Outcomef(record.Skipped, record.ForeignUserData,
			"The userdata holds neither a bootstrap token nor the class's payload, so it is someone else's and stays. MCM's payload is in %s, which %s cannot change: "+
				"guest-copies: wipe removes it from the disk.", hidden, in.VM.Provider))
	default:
		p = in.report(record.Outcomef(record.Skipped, record.CustomDataImmutable,
			"MCM put the payload in %s, which %s can neither return nor change. Set guest-copies: wipe to remove its copies from the disk.", hidden, in.VM.Provider))
	}
	if scrub.Content != nil || scrub.GuestWiped {
		scrub.Time, scrub.Repeated = earlier.Time, earlier.Repeated || earlier.Drifted
		in.identify(&scrub)
		if wrote || in.Wiped || scrub.Time.IsZero() {
			scrub.Time = record.Stamp(in.Now)
		}
		p.Record.Scrub, p.Record.Writing = &scrub, nil
	}
	return p
}

func written(digest string) record.Reason {
	if digest == "" {
		return record.Blanked
	}
	return record.Replaced
}

var scrubbedMessages = map[record.Reason]string{
	record.Blanked:          "The userdata was blanked, and read back.",
	record.Replaced:         "The userdata was replaced, and read back.",
	record.AlreadyClean:     "The userdata was already what it should be.",
	record.GuestCopiesWiped: "The guest confirmed that its copies are gone.",
}

func (in Input) scrubbedMessage(scrub record.Scrub, spared bool) string {
	message := scrubbedMessages[scrub.Reason]
	switch hidden := in.VM.HiddenCopy; {
	case hidden == "" && !scrub.GuestWiped:
		message += in.whyNotWiped()
	case hidden == "":
	case scrub.GuestWiped:
		message += fmt.Sprintf(" %s still stores the original %s, which cannot be changed.", in.VM.Provider, hidden)
	default:
		message += fmt.Sprintf(" A copy in %s may remain, on the disk too, unless guest-copies is wipe.", hidden)
	}
	if spared {
		message += " A value that is not MCM's payload was spared."
	}
	return message
}

// Restarted returns the record of a restart that put the content with that digest in place, and read it back.
func (in Input) Restarted(digest string) record.Record {
	reason := written(digest)
	r := in.Conclude(record.Outcome{State: record.Scrubbed, Reason: reason, Message: scrubbedMessages[reason] + " The node is back from its restart." + in.whyNotWiped()})
	r.Scrub = &record.Scrub{Reason: reason, Time: record.Stamp(in.Now), Content: &digest, NeedsRestart: true}
	in.identify(r.Scrub)
	// A replacement that changed during the restart is still to be applied, and so is a wipe.
	if r.Settings = ""; in.Policy.Err == nil && !in.wipesOnNode() && digest == in.Policy.Digest() {
		r.Settings = in.settingsDigest(record.Scrubbed)
	}
	return r
}
