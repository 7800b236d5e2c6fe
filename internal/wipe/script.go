// Package wipe removes a guest's copies of its userdata with one fixed script.
// Azure's Run Command or a pod on the node runs it.
package wipe

import (
	_ "embed" // for the script
	"strings"
)

// Script takes no input, and prints its verdict and no content.
//
//go:embed wipe.sh
var Script string

// Verdict is the script's last line. Nothing else of its output is ever shown.
type Verdict string

// The verdicts. Wiped and NoCopies are printed only after the script has checked its work.
const (
	Wiped         Verdict = "userdata-scrubber: wiped"
	NoCopies      Verdict = "userdata-scrubber: no-copies"
	Busy          Verdict = "userdata-scrubber: busy"
	UnknownLayout Verdict = "userdata-scrubber: unknown-layout"
	BadOVF        Verdict = "userdata-scrubber: bad-ovf"
	CopiesRemain  Verdict = "userdata-scrubber: copies-remain"
	ScriptsRemain Verdict = "userdata-scrubber: scripts-remain"
	// NoShell comes from the pod, which could not start the script.
	NoShell Verdict = "userdata-scrubber: no-shell"
	// Unconfirmed stands for any other output.
	Unconfirmed Verdict = "userdata-scrubber: unconfirmed"
)

var meanings = map[Verdict]string{
	Wiped:         "the guest confirmed that its copies are gone",
	NoCopies:      "the guest keeps no copies",
	Busy:          "cloud-init is still running in the guest, so nothing was removed yet",
	UnknownLayout: "the guest does not keep its copies where cloud-init and the Azure agent do by default, or would get them back at its next boot, so nothing was removed",
	BadOVF:        "the guest's /var/lib/waagent/ovf-env.xml cannot be redacted safely, so nothing was removed",
	CopiesRemain:  "the wipe script could not remove every copy; check that the guest's /var/lib is writable",
	ScriptsRemain: "the guest's /var/lib/cloud/scripts has scripts of mode 700 that are not the image's; remove those that came from the userdata, and give the others another mode",
	NoShell:       "the pod could not run the host's /bin/sh; check that the host has one, and that no policy takes the capability SYS_CHROOT from the pod",
	Unconfirmed:   "the wipe script did not confirm its work",
}

// ParseVerdict reads the last line of the script's output.
func ParseVerdict(output string) Verdict {
	output = strings.TrimSpace(output)
	if verdict := Verdict(output[strings.LastIndexByte(output, '\n')+1:]); verdict.Meaning() != "" {
		return verdict
	}
	return Unconfirmed
}

// Meaning is a clause for a message.
func (v Verdict) Meaning() string { return meanings[v] }

// Clean reports whether the script has seen that no copy is left.
func (v Verdict) Clean() bool { return v == Wiped || v == NoCopies }
