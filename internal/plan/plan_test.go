package plan

import (
	"errors"
	"strings"
	"testing"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/bootstrap"
	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/policy"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	script = "#!/bin/bash\necho provision\n"
	vsmp   = "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/x-vsmp\n\nsystem_memory=6x\n--b--\n"
)

var noon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

func machine(name string) *view.Machine {
	return &view.Machine{
		NamespacedName: types.NamespacedName{Name: name}, ProviderID: "id-" + name, Node: name, Class: "class", Deployment: "pool",
		Phase: mcm.MachineRunning, HealthTimeout: 10 * time.Minute,
	}
}

func node(name string) *view.Node {
	return &view.Node{Name: name, Ready: true, HasAgentAnnotation: true}
}

// ready is a bootstrapped machine in enforce mode with nothing in its way.
func ready(vm *Observation) Input {
	m, n := machine("a"), node("a")
	return Input{
		Settings: DefaultSettings(), Now: noon, BootstrappedAt: noon.Add(-time.Hour), VM: vm,
		Pair:       bootstrap.Pair{Machine: m, Node: n, SameInstance: true},
		Policy:     policy.Policy{Mode: policy.Enforce, Restart: policy.Allow, GuestCopies: policy.Keep},
		Deployment: &view.Deployment{Class: "class"},
		Ledger:     new(ledger.Ledger).Clone(),
		Fleet:      NewFleet([]*view.Machine{m, machine("b")}, []*view.Node{n, node("b")}),
	}
}

func observe(vm cloud.VM, slots ...cloud.Slot) *Observation {
	vm.Status.Power, vm.Slots = cloud.Running, slots
	return Observe(vm, []byte(script), &view.Node{OSImage: "Garden Linux 1877.4"})
}

func aws(value string) *Observation {
	return observe(cloud.VM{Stoppable: struct{ cloud.Stoppable }{}}, cloud.Slot{Name: "userData", Value: []byte(value)})
}

func gcp(value string) *Observation {
	return observe(cloud.VM{}, cloud.Slot{Name: "startup-script", Value: []byte(value), Blank: []byte("# blank")})
}

func azure(value string) *Observation {
	return observe(cloud.VM{HiddenCopy: "customData"}, cloud.Slot{Name: "userData", Value: []byte(value), Shared: true})
}

// summary is the action, or for a report its state and reason.
func summary(p Plan) string {
	if p.Action == Report || p.Action == DryRun {
		return string(p.Record.State) + "/" + string(p.Record.Reason)
	}
	return string(p.Action)
}

func taint(key string) func(*Input) {
	return func(in *Input) { in.Node.Taints = append(in.Node.Taints, view.Taint{Key: key, Effect: "NoSchedule"}) }
}

type decision struct {
	vm   *Observation
	edit func(*Input)
	want string
}

func check(t *testing.T, cases map[string]decision) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			in := ready(c.vm)
			if c.edit != nil {
				c.edit(&in)
			}
			if p := Decide(in); summary(p) != c.want {
				t.Errorf("got %s (%s), want %s", summary(p), p.Record.Message, c.want)
			}
		})
	}
}

func TestGate(t *testing.T) {
	check(t, map[string]decision{
		"bootstrapped":        {nil, nil, "Read"},
		"not opted in":        {nil, func(in *Input) { in.Policy.Mode = policy.Disabled }, "Leave"},
		"invalid policy":      {gcp(script), func(in *Input) { in.Policy.Err = errors.New("x") }, "Failed/InvalidPolicy"},
		"unreadable record":   {gcp(script), func(in *Input) { in.Machine.RecordError = errors.New("x") }, "Leave"},
		"pending":             {gcp(script), func(in *Input) { in.Machine.Phase = mcm.MachinePending }, "Waiting/MachineNotRunning"},
		"being deleted":       {gcp(script), func(in *Input) { in.Machine.Deleting = true }, "Waiting/MachineNotRunning"},
		"no node":             {gcp(script), func(in *Input) { in.Node = nil }, "Waiting/NodeMissing"},
		"another instance":    {gcp(script), func(in *Input) { in.SameInstance = false }, "Waiting/NodeMismatch"},
		"not ready":           {gcp(script), func(in *Input) { in.Node.Ready = false }, "Waiting/NodeNotReady"},
		"no agent annotation": {gcp(script), func(in *Input) { in.Node.HasAgentAnnotation = false }, "Waiting/AgentAnnotationMissing"},
		"settling":            {gcp(script), func(in *Input) { in.BootstrappedAt = noon.Add(-29 * time.Second) }, "Waiting/Settling"},
		"a built-in taint":    {gcp(script), taint("node.cilium.io/agent-not-ready"), "Waiting/StartupTaint"},
		"a built-in prefix":   {gcp(script), taint("readiness.k8s.io/gpu"), "Waiting/StartupTaint"},
		"a pool's own taint":  {gcp(script), taint("node.cilium.io/agent-not-ready-or-not"), "Write"},
		"an operator's prefix": {gcp(script), func(in *Input) {
			in.Gate.StartupTaints = []string{"Example.com/*"}
			taint("example.com/warming")(in)
		}, "Waiting/StartupTaint"},
		"our taint under the widest prefix": {gcp(script), func(in *Input) {
			in.Gate.StartupTaints = []string{"*"}
			taint(record.Taint)(in)
		}, "Write"},
	})
}

func TestRemedy(t *testing.T) {
	replace := func(in *Input) { in.Policy.Replacement = "new" }
	wipe := func(in *Input) { in.Policy.GuestCopies = policy.Wipe }
	check(t, map[string]decision{
		"a script is written live":           {gcp(script), nil, "Write"},
		"a dry run by policy":                {gcp(script), func(in *Input) { in.Policy.Mode = policy.DryRun }, "WouldScrub/Live"},
		"a dry run by flag":                  {aws(script), func(in *Input) { in.DryRun = true }, "WouldScrub/WithRestart"},
		"blank already":                      {gcp("# blank"), nil, "Scrubbed/AlreadyClean"},
		"blank after our write":              {gcp("# blank"), func(in *Input) { in.Wrote = true }, "Scrubbed/Blanked"},
		"a write that did not take":          {gcp(script), func(in *Input) { in.Wrote = true }, "Write"},
		"blank is not the replacement":       {aws(""), replace, "Restart"},
		"the replacement needs no restart":   {aws("new"), replace, "Scrubbed/AlreadyClean"},
		"needed at boot":                     {aws(vsmp), nil, "Skipped/NeededAtBoot"},
		"stopped by someone else":            {aws(script), func(in *Input) { in.VM.Status.Power = cloud.Stopped }, "Waiting/VMNotRunning"},
		"declared by the class":              {observe(cloud.VM{}, cloud.Slot{Value: []byte("x"), Declared: true}), nil, "Scrubbed/AlreadyClean"},
		"stock Azure":                        {azure(""), nil, "Skipped/CustomDataImmutable"},
		"stock Azure gets no replacement":    {azure(""), replace, "Skipped/CustomDataImmutable"},
		"the class's payload in userData":    {azure(script), nil, "Write"},
		"someone else's userData":            {azure("theirs"), replace, "Skipped/ForeignUserData"},
		"userData after our write":           {azure(""), func(in *Input) { in.Wrote = true }, "Scrubbed/Blanked"},
		"a wipe":                             {azure(""), wipe, "Wipe"},
		"userData is cleared before a wipe":  {azure(script), wipe, "Write"},
		"a wipe without an agent":            {azure(""), func(in *Input) { wipe(in); in.VM.NoAgent = true }, "Skipped/NoGuestAgent"},
		"a wipe of a payload needed at boot": {azure(""), func(in *Input) { wipe(in); in.VM.HiddenCopyNeeded = "it has a vSMP part" }, "Skipped/NeededAtBoot"},
		"a confirmed wipe":                   {azure(""), func(in *Input) { wipe(in); in.Wiped = true }, "Scrubbed/GuestCopiesWiped"},
		"a dry run wipes nothing":            {azure(""), func(in *Input) { wipe(in); in.DryRun = true }, "WouldScrub/Live"},
	})
}

// after returns the input of a later reconcile, which has the record of this one and no VM.
func after(in Input) Input {
	stored := Decide(in).Record
	later := ready(nil)
	later.Policy, later.DryRun, later.Machine.Record = in.Policy, in.DryRun, &stored
	return later
}

func TestFinalRecordsNeedNoRead(t *testing.T) {
	dry := ready(gcp(script))
	dry.DryRun = true
	for name, c := range map[string]struct {
		first Input
		edit  func(*Input)
		want  string
	}{
		"scrubbed, and the node gone":     {ready(aws("")), func(in *Input) { in.Node = nil }, "Leave"},
		"scrubbed, and another setting":   {ready(aws("")), func(in *Input) { in.Policy.Restart, in.DryRun = policy.Never, true }, "Leave"},
		"scrubbed, and opted out":         {ready(aws("")), func(in *Input) { in.Policy.Mode = policy.Disabled }, "Leave"},
		"scrubbed, and a new replacement": {ready(aws("")), func(in *Input) { in.Policy.Replacement = "new" }, "Read"},
		"scrubbed, but another VM":        {ready(aws("")), func(in *Input) { in.Machine.ProviderID = "other" }, "Read"},
		"skipped":                         {ready(azure("")), func(*Input) {}, "Leave"},
		"skipped, and due for a recheck":  {ready(azure("")), func(in *Input) { in.Recheck = true }, "Read"},
		"skipped, and now to be wiped":    {ready(azure("")), func(in *Input) { in.Policy.GuestCopies = policy.Wipe }, "Read"},
		"skipped, and opted out":          {ready(azure("")), func(in *Input) { in.Policy.Mode = policy.Disabled }, "Forget"},
		"a dry run":                       {dry, func(*Input) {}, "Leave"},
		"a dry run, and now for real":     {dry, func(in *Input) { in.DryRun = false }, "Read"},
	} {
		t.Run(name, func(t *testing.T) {
			in := after(c.first)
			c.edit(&in)
			if got := summary(Decide(in)); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestAzureKnowsItsEarlierReplacement(t *testing.T) {
	first := ready(azure("old"))
	first.Policy.Replacement, first.Wrote = "old", true
	if message := Decide(first).Record.Message; !strings.Contains(message, "customData may remain") {
		t.Errorf("the message hides customData: %s", message)
	}
	in := after(first)
	in.Policy.Replacement, in.VM = "new", azure("old")
	if p := Decide(in); string(p.Values["userData"]) != "new" || Drifted(in) {
		t.Errorf("got %s, drifted %t; want a write and no drift", summary(p), Drifted(in))
	}
	if in.VM = azure(script); !Drifted(in) {
		t.Error("the payload is back, and that is no drift")
	}
}
