package plan

import (
	"fmt"
	"hash/fnv"
	"time"

	"k8s.io/utils/ptr"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// recheckGroup is about how many machines of a pool are read together, so that they share the cloud's list calls.
const recheckGroup = 100

// Rechecked reports whether a record says what a scrubbed VM holds, and so has to be kept true.
func Rechecked(r *record.Record) bool {
	return r != nil && r.Scrub != nil && (r.State == record.Scrubbed || r.State == record.Failed && r.Reason == record.Drift)
}

// final reports whether the record stands until there is a reason to read the VM again.
func (in Input) final(stored *record.Record) bool {
	switch {
	case stored == nil || in.UnderWay:
		return false
	case Rechecked(stored) && in.restored() && in.Node == nil && !in.NodesUnknown:
		return false // MCM may be making a new VM
	case Rechecked(stored) && stored.State == record.Failed:
		return true
	}
	return stored.Settings != "" && stored.Settings == in.settingsDigest(stored.State)
}

// OnlyRechecks reports whether a read of the VM would serve only to keep a final record true.
func OnlyRechecks(in Input) bool {
	return Rechecked(in.Machine.OwnRecord()) && in.final(in.Machine.Record)
}

// restored reports whether the Machine was made after its scrub: from a backup, or in a migration.
func (in Input) restored() bool { return in.Machine.Created.After(in.Machine.Record.Scrub.Time) }

// mayBeNewVM is the best guess for a record that names neither a boot nor a VM.
func (in Input) mayBeNewVM() bool {
	return in.restored() && in.Node != nil && in.Node.ReadySince.After(in.Machine.Record.Scrub.Time)
}

// recheck decides for a final record that is Rechecked. A read needs no bootstrapped node.
func (in Input) recheck(stored record.Record) Plan {
	if in.VM != nil {
		scrub := *stored.Scrub
		in.identify(&scrub)
		stored.Scrub = &scrub
		return Plan{Action: Report, Record: stored}
	}
	boot := stored.Scrub.BootID
	booted := in.Node != nil && in.SameInstance && in.Node.BootID != boot && in.Node.BootID != "" && (boot != "" || in.mayBeNewVM())
	switch {
	case !in.Recheck && !booted:
		return Plan{Action: Leave, Record: stored}
	case !in.Unusable.IsZero():
		return in.report(in.Unusable)
	}
	return Plan{Action: Read}
}

// identify notes which VM and which boot a scrub was last seen to hold for.
func (in Input) identify(scrub *record.Scrub) {
	if in.Node != nil && in.SameInstance {
		scrub.BootID = in.Node.BootID
	}
	if in.VM != nil {
		scrub.VMID, scrub.NeedsRestart = in.VM.ID, in.VM.NeedsRestart
	}
}

// replacedVM reports whether the scrub was of an earlier VM with the same provider ID.
func (in Input) replacedVM() bool {
	stored := in.Machine.OwnRecord()
	switch {
	case in.VM == nil || in.VM.ID == "" || stored == nil || stored.Scrub == nil:
		return false
	case stored.Scrub.VMID != "":
		return stored.Scrub.VMID != in.VM.ID
	}
	return in.mayBeNewVM() && stored.Scrub.GuestWiped
}

// drifting reports whether the userdata is back. Other content that the settings now ask for may be our own.
func (in Input) drifting() bool {
	want := in.Policy.Digest()
	return Drifted(in) && (in.earlierScrub().Drifted || ptr.Deref(in.earlierScrub().Content, want) == want)
}

// lapse returns what to record at once if the VM, as just read, is not what the record's scrub says.
func (in Input) lapse() (p Plan, lapsed bool) {
	if in.VM == nil || in.UnderWay {
		return p, false
	}
	switch scrub, drifting := in.earlierScrub(), in.drifting(); {
	case in.replacedVM() || drifting && scrub.VMID == "" && in.VM.ID != "" && in.mayBeNewVM():
		p = in.report(record.Outcomef(record.Waiting, record.Settling, "This is a new VM under the provider ID of one that was scrubbed."))
		p.Record.Scrub, p.Record.Writing = nil, nil
	case drifting && !scrub.Drifted:
		p = in.driftReport()
	case !drifting && scrub.Drifted && Rechecked(in.Machine.Record):
		p = in.report(record.Outcomef(record.Waiting, record.Settling, "The userdata that had come back is gone."))
	default:
		return p, false
	}
	p.RetryAt = in.Now
	return p, true
}

// driftReport says whether userdata that is back is scrubbed again, or is left alone since someone may want it there.
func (in Input) driftReport() Plan {
	const goOn = "It is left alone. Find what puts it there; then remove the annotation " + record.Annotation + " to have it scrubbed again."
	scrub := in.earlierScrub()
	outcome := record.Outcomef(record.Waiting, record.Drift, "Userdata is back on the VM. It is scrubbed once more.")
	switch {
	case in.VM.NeedsRestart:
		outcome = record.Outcomef(record.Failed, record.Drift, "Userdata is back on the VM, and a scrub would take another restart. %s", goOn)
	case scrub.Repeated:
		outcome = record.Outcomef(record.Failed, record.Drift, "Userdata is back on the VM, after it was scrubbed twice. %s", goOn)
	}
	scrub.Drifted = true
	in.identify(&scrub)
	p := in.report(outcome)
	p.Record.Scrub = &scrub
	return p
}

// NextRecheck returns the machine's next turn to be read, or the zero time. A turn is a fixed
// point in each interval, so that none is stored, and a new process neither repeats nor misses one.
func (in Input) NextRecheck(r *record.Record) time.Time {
	interval := in.RecheckInterval
	if interval == 0 || !in.Policy.OptedIn() || !Rechecked(r) || r.Scrub.NeedsRestart {
		return time.Time{}
	}
	m, groups := in.Machine, uint64(1)
	if in.Deployment != nil {
		groups += uint64(max(0, in.Deployment.Replicas-1) / recheckGroup)
	}
	phase := time.Duration(hash(fmt.Sprint(hash(m.Name)%groups, m.Namespace, "/", m.Class)) % uint64(interval))
	// A VM that was just read, or a process that has just started, waits a little.
	wait := max(interval/100, interval-(time.Duration(in.Now.UnixNano())-phase)%interval)
	return in.Now.Add(wait)
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text)) // never fails
	return h.Sum64()
}
