package userdata

import (
	"slices"
	"strings"
)

// Guest says which program reads a payload, as far as the payload's own format does not.
type Guest struct {
	// StartupScript is set where the cloud's agent runs the payload at every boot, as with GCP's startup-script.
	StartupScript bool
	// OSImage is the Node's status.nodeInfo.osImage, or empty if there is no Node to ask.
	OSImage string
}

// readers is a set of programs that read userdata.
type readers uint8

const (
	cloudInit readers = 1 << iota
	// scriptRunner is Google's, which hands any text to a shell.
	scriptRunner
	// coreosCloudinit takes whatever is not for Ignition on Flatcar.
	coreosCloudinit
	// firstBootOnly is Ignition, or an agent that saves its configuration or is told when to repeat it.
	firstBootOnly
	// stateless is an image that forgets /etc or /var at a reboot, and sets itself up from the userdata again.
	stateless
	// unknownReader is any of the others.
	unknownReader

	anyReader    = ^readers(0)
	anyCloudInit = cloudInit | stateless | unknownReader
)

// images are matched in order against an OS image's name in lower case.
var images = []struct {
	readers readers
	names   []string
}{
	{stateless, []string{"container-optimized os", "k3os", "linuxkit"}},
	{coreosCloudinit, []string{"flatcar", "container linux"}},
	{firstBootOnly, []string{"coreos", "talos", "bottlerocket", "windows"}},
	{cloudInit, []string{
		"garden linux", "gardenlinux", "ubuntu", "suse", "debian", "amazon linux", "red hat enterprise linux", "centos", "fedora",
		"rocky linux", "almalinux", "oracle linux", "azure linux", "cbl-mariner", "alibaba cloud linux",
	}},
}

func (g Guest) readers() readers {
	found, name := unknownReader, strings.ToLower(g.OSImage)
	for _, image := range images {
		if slices.ContainsFunc(image.names, func(part string) bool { return strings.Contains(name, part) }) {
			found = image.readers
			break
		}
	}
	if g.StartupScript {
		return scriptRunner | found&stateless
	}
	return found
}

// trait is something in a payload that matters at a later boot, and what it means under each reader.
type trait struct {
	// what names it in a finding.
	what             string
	reruns, mayRerun readers
	// why says what is lost without it, under the readers in needed.
	why    string
	needed readers
}

// RulesVersion rises when the table below changes, so that the machines which it passed over are judged again.
const RulesVersion = 2

// The traits. This is the one table of what reruns at boot, and of what a node cannot boot without.
var (
	anyContent = trait{what: "userdata that this image applies at each boot", reruns: stateless,
		why: "the node's image forgets its configuration at a reboot, and applies the userdata again", needed: stateless}
	unguardedText   = trait{what: "startup script without a run-once guard", reruns: scriptRunner}
	unguardedScript = trait{what: "script without a run-once guard", reruns: coreosCloudinit, mayRerun: unknownReader}
	anySetting      = trait{mayRerun: unknownReader}

	// cloud-init repeats only these.
	bootcmd       = trait{what: "bootcmd", reruns: anyCloudInit}
	boothook      = trait{what: "boothook", reruns: anyCloudInit}
	perBootScript = trait{what: "per-boot script", reruns: anyCloudInit | coreosCloudinit}
	alwaysModule  = trait{what: "cloud-init module set to run always", reruns: anyCloudInit}
	partHandler   = trait{what: "part handler", reruns: anyCloudInit}
	// indirection is an included URL or a YAML merge key, neither of which we follow.
	indirection = trait{mayRerun: anyCloudInit}

	// coreos-cloudinit repeats all that it understands. No other program reads the key "coreos".
	sharedSetting = trait{what: "cloud-config that coreos-cloudinit applies", reruns: coreosCloudinit}
	coreosSetting = trait{what: sharedSetting.what, reruns: anyReader}
	runtimeFile   = trait{why: "coreos-cloudinit writes files under /run from it at each boot", needed: coreosCloudinit}
	runtimeUnit   = trait{why: "coreos-cloudinit sets up or starts a service from it at each boot, and nothing else would", needed: anyReader}

	// These formats name their reader.
	persistentScript = trait{what: "script that EC2Launch is told to repeat", reruns: anyReader}
	nodeConfig       = trait{why: "nodeadm reads its NodeConfig at each boot, and fails without it", needed: anyReader}
	unsavedTalos     = trait{why: "it says persist: false, so Talos reads it at each boot", needed: anyReader}
	vsmpPart         = trait{why: "its text/x-vsmp part configures the hypervisor at each boot", needed: anyReader}
)

// note applies the table to a trait of the payload.
func (s *scanner) note(t trait, at place) {
	if s.readers&t.reruns != 0 {
		s.add(RerunsAtBoot, t.what, at)
	}
	s.MayRerun = s.MayRerun || s.readers&t.mayRerun != 0
	if s.readers&t.needed != 0 {
		s.needed = t.why
	}
}

var (
	persistTag     = lazy(`(?i)<persist>\s*true\s*</persist>`)
	alwaysTask     = lazy(`(?is)\btask["']?\s*:\s*["']?execute(?:Script|Program)\b.*\bfrequency["']?\s*:\s*["']?always\b`)
	bareNodeConfig = lazy(`(?m)^` + nodeConfigVersion)
	talosConfig    = lazy(`(?m)^machine\s*:`)
	noPersist      = lazy(`(?im)^persist\s*:\s*(?:false|no)\b`)
)

// notePart notes the traits that a part has as a whole.
func (s *scanner) notePart(data []byte, format Format, at place) {
	commands := firstCommand(data)
	if commands == nil && format != Include {
		return
	}
	s.note(anyContent, at)
	repeats := !isGuarded(commands)
	if repeats {
		s.note(unguardedText, at)
	}
	switch {
	case format == Shell && repeats:
		s.note(unguardedScript, at)
	case format == perBootShell && repeats:
		s.note(perBootScript, at)
	case format == Boothook && repeats:
		s.note(boothook, at)
	case format == PartHandler:
		s.note(partHandler, at)
	case format == Include:
		s.note(indirection, at)
	case format == NodeConfig, format == CloudConfig && bareNodeConfig().Match(data):
		s.note(nodeConfig, at)
	case format == Text && (persistTag().Match(data) || alwaysTask().Match(data)):
		s.note(persistentScript, at)
	case format == Text && talosConfig().Match(data) && noPersist().Match(data):
		s.note(unsavedTalos, at)
	}
}
