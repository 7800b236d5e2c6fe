package restarts

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// soakFault is something that goes wrong, mostly for a machine.
type soakFault struct {
	name string
	// odds is in how many of a thousand steps it is chosen.
	odds int
	// churn is set if MCM must make or remove a machine, which holds a pool up for long.
	churn  bool
	strike func(*soak, *soakMachine)
}

var soakFaults = []soakFault{
	{name: "killed", odds: 15, strike: func(s *soak, _ *soakMachine) { s.process.Kill() }},
	{name: "killed at a write", odds: 30, strike: func(s *soak, _ *soakMachine) { s.atWrite(soakPick(s, crashMishaps[:2]...).fault) }},
	{name: "SIGTERM", odds: 5, strike: func(s *soak, _ *soakMachine) { s.process.Signal(syscall.SIGTERM) }},
	{name: "reply lost", odds: 80, strike: soakFailWrite(sim.Fault{DropReply: true})},
	{name: "request lost", odds: 40, strike: soakFailWrite(sim.Fault{DropRequest: true})},
	{name: "server error", odds: 40, strike: soakFailWrite(sim.Fault{Fail: sim.ServerError})},

	{name: "modify refused", odds: 5, strike: soakSetVM(func(vm *awssim.Settings) { vm.RefuseModify = 1 })},
	{name: "modify ignored", odds: 3, strike: soakSetVM(func(vm *awssim.Settings) { vm.IgnoreModify = 1 })},
	{name: "no capacity", odds: 15, strike: soakSetVM(func(vm *awssim.Settings) { vm.NoCapacity = 2 })},
	{name: "start falls back", odds: 15, strike: soakSetVM(func(vm *awssim.Settings) { vm.FallBack = 1 })},
	{name: "throttled", odds: 5, strike: soakSetVM(func(vm *awssim.Settings) { vm.Throttle = 2 })},
	{name: "stuck stopping", odds: 20, strike: func(s *soak, m *soakMachine) {
		s.env.AWS.Set(m.Name, func(vm *awssim.Settings) { vm.StuckStopping = true })
		s.within(4*time.Second, func() { s.env.AWS.Set(m.Name, func(vm *awssim.Settings) { vm.StuckStopping = false }) })
	}},
	{name: "stale reads", odds: 30, strike: func(s *soak, m *soakMachine) {
		s.env.AWS.Set(m.Name, func(vm *awssim.Settings) { vm.ReadLag = 500 * time.Millisecond })
		s.within(10*time.Second, func() { s.env.AWS.Set(m.Name, func(vm *awssim.Settings) { vm.ReadLag = 0 }) })
	}},
	{name: "credentials rotated", odds: 5, strike: (*soak).rotateCredentials},

	{name: "API server away", odds: 8, strike: func(s *soak, _ *soakMachine) {
		proxy := soakPick(s, s.env.ControlProxy, s.env.TargetProxy)
		proxy.SetAway(true)
		s.within(2*time.Second, func() { proxy.SetAway(false) })
	}},
	{name: "watch stalled", odds: 20, strike: func(s *soak, _ *soakMachine) {
		resource, proxy := soakPick(s, "machines", "machinedeployments", "configmaps", "nodes"), s.env.ControlProxy
		if resource == "nodes" {
			proxy = s.env.TargetProxy
		}
		s.within(2*time.Second, proxy.StallWatches(resource))
	}},
	{name: "opt-out, dry-run or never", odds: 30, strike: func(s *soak, m *soakMachine) {
		ctx := s.env.T.Context()
		s.unlessGone(setPolicy(ctx, m.Machine, soakPick(s, sandbox.Policy{"mode": "disabled"}, sandbox.Policy{"mode": "dry-run"}, sandbox.Policy{"restart": "never"})))
		s.within(3*time.Second, func() { s.unlessGone(setPolicy(ctx, m.Machine, sandbox.Policy{"mode": "", "restart": ""})) })
	}},
	{name: "paused", odds: 8, strike: func(s *soak, _ *soakMachine) {
		s.editLedger(func(l *ledger.Ledger) { l.Pause(ledger.Operator, time.Now()) })
		s.within(time.Second, func() { s.editLedger(func(l *ledger.Ledger) { clear(l.Pauses) }) })
	}},
	{name: "old record brought back", odds: 30, strike: (*soak).bringBackRecord},
	{name: "administrator's taint", odds: 100, strike: func(s *soak, m *soakMachine) {
		s.setMarks(m, func(marks *soakMarks) { marks.tainted = !marks.tainted })
	}},
	{name: "administrator's cordon", odds: 30, strike: func(s *soak, m *soakMachine) {
		s.setMarks(m, func(marks *soakMarks) { marks.cordoned = true })
		s.within(3*time.Second, func() { s.setMarks(m, func(marks *soakMarks) { marks.cordoned = false }) })
	}},
	{name: "administrator's annotation", odds: 30, strike: func(s *soak, m *soakMachine) {
		value := soakPick(s, "true", "false")
		s.setMarks(m, func(marks *soakMarks) { marks.scaleDownDisabled = value })
	}},
	{name: "budget allows nothing", odds: 15, strike: (*soak).pinPod},
	{name: "pod lands late", odds: 30, strike: func(s *soak, m *soakMachine) {
		s.env.Must(s.env.Target.Client.Create(s.env.T.Context(), m.NewPod(fmt.Sprintf("late-%d", s.steps))))
	}},
	{name: "pods do not end", odds: 10, strike: soakMisbehave(sandbox.Behavior{StuckPods: true})},
	{name: "volume does not detach", odds: 10, strike: func(s *soak, m *soakMachine) {
		soakMisbehave(sandbox.Behavior{StuckVolumes: true})(s, m)
		pod := m.NewPod(fmt.Sprintf("claimant-%d", s.steps))
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}}}}
		s.env.Must(s.env.Target.Client.Create(s.env.T.Context(), pod))
	}},
	{name: "reboot without NotReady", odds: 20, strike: soakMisbehave(sandbox.Behavior{Seamless: true})},
	{name: "slow boot", odds: 15, strike: soakMisbehave(sandbox.Behavior{StayDown: true})},

	{name: "workload replaced", odds: 30, strike: (*soak).replaceApp},
	{name: "single replica with nowhere to go", odds: 25, strike: (*soak).pinReplica},
	{name: "successors do not get ready", odds: 25, strike: (*soak).stallApp},
	{name: "load balancer", odds: 15, strike: (*soak).addBalancer},

	{name: "number among a template's labels", odds: 10, strike: (*soak).spoilPool},
	{name: "odd value in our Node annotation", odds: 20, strike: (*soak).spoilMarks},
	{name: "empty restart in a record", odds: 20, strike: (*soak).spoilRecord},
	{name: "ledger deleted", odds: 20, strike: (*soak).deleteLedger},

	{name: "node never comes back", odds: 3, churn: true, strike: func(_ *soak, m *soakMachine) {
		m.doomed = true
		m.Behave(sandbox.Behavior{StayDown: true})
		m.Pool.Cloud.Reboot(m.Name)
	}},
	{name: "VM terminated", odds: 3, churn: true, strike: func(s *soak, m *soakMachine) {
		m.doomed = true
		s.env.AWS.Terminate(m.Name)
	}},
	{name: "Machine deleted", odds: 10, churn: true, strike: func(s *soak, m *soakMachine) { s.env.Must(m.Delete(s.env.T.Context())) }},
	{name: "pool scaled", odds: 15, churn: true, strike: func(s *soak, _ *soakMachine) {
		pool := soakPick(s, s.pools...)
		s.env.Must(pool.Update(s.env.T.Context(), func(d *machinev1.MachineDeployment) {
			d.Spec.Replicas = 2*int32(pool.Size) + 1 - d.Spec.Replicas // one more, or back
		}))
	}},
	{name: "pool rolled", odds: 2, churn: true, strike: (*soak).roll},
}

// strike does at most one thing, half of the time to a machine that is restarting.
func (s *soak) strike() {
	draw, aimed, pick := s.random.IntN(1000), s.random.IntN(2) == 0, s.random.Int()
	victims := slices.DeleteFunc(slices.Clone(s.world.live), func(m *soakMachine) bool { return m.Pool.Cloud != s.env.AWS || !m.released || m.doomed })
	restarting := slices.DeleteFunc(slices.Clone(victims), func(m *soakMachine) bool { return !s.world.ledger.Restarting(m.NodeName) })
	if aimed && len(restarting) > 0 {
		victims = restarting
	}
	for _, fault := range soakFaults {
		if draw -= fault.odds; draw < 0 {
			if len(victims) > 0 && (!fault.churn || s.oddPool == nil && s.churningPools() < len(s.pools)/3) {
				s.struck[fault.name]++
				fault.strike(s, victims[pick%len(victims)])
			}
			return
		}
	}
}

func (s *soak) churningPools() int {
	pools := map[string]bool{}
	for name, object := range s.world.machines {
		if m := s.machines[name]; m == nil || m.doomed || object.DeletionTimestamp != nil {
			pools[object.Labels["name"]] = true
		}
	}
	return len(pools)
}

// atWrite applies a fault to one of the next few writes through one of the gates.
func (s *soak) atWrite(fault func(kill func()) sim.Fault) {
	var left atomic.Int32
	left.Store(1 + s.random.Int32N(3))
	process := s.process
	remove := soakPick(s, s.env.AWS.Gate(), s.env.ControlProxy.Gate(), s.env.TargetProxy.Gate()).Intercept(func(call sim.Call) sim.Fault {
		if call.Write && left.Add(-1) == 0 {
			return fault(process.Kill)
		}
		return sim.Fault{}
	})
	s.within(10*time.Second, remove)
}

func soakFailWrite(fault sim.Fault) func(*soak, *soakMachine) {
	return func(s *soak, _ *soakMachine) { s.atWrite(func(func()) sim.Fault { return fault }) }
}

func soakSetVM(edit func(*awssim.Settings)) func(*soak, *soakMachine) {
	return func(s *soak, m *soakMachine) { s.env.AWS.Set(m.Name, edit) }
}

func soakMisbehave(behavior sandbox.Behavior) func(*soak, *soakMachine) {
	return func(s *soak, m *soakMachine) {
		m.Behave(behavior)
		s.within(15*time.Second, func() {
			if !m.doomed {
				m.Behave(sandbox.Behavior{})
			}
		})
	}
}

func (s *soak) rotateCredentials(*soakMachine) {
	fresh := s.env.AWS.RotateCredentials()
	for _, pool := range s.pools[:*soakPools] {
		secret := &corev1.Secret{ObjectMeta: s.env.Named(pool.CredentialsSecret)}
		s.env.Must(sandbox.Update(s.env.T.Context(), s.env.Control.Client, secret, func(secret *corev1.Secret) { secret.Data = fresh }))
	}
}

// bringBackRecord later restores the record of a restart under way, as a migration's backup would.
func (s *soak) bringBackRecord(m *soakMachine) {
	backup := s.world.machines[m.Name]
	if backup.Labels[record.StateLabel] != string(record.Restarting) {
		return
	}
	s.within(10*time.Second, func() {
		s.unlessGone(m.Update(s.env.T.Context(), func(object *machinev1.Machine) {
			metav1.SetMetaDataLabel(&object.ObjectMeta, record.StateLabel, backup.Labels[record.StateLabel])
			metav1.SetMetaDataAnnotation(&object.ObjectMeta, record.Annotation, backup.Annotations[record.Annotation])
		}))
	})
}

// pinPod puts a pod on the node that its budget does not let go for a while.
func (s *soak) pinPod(m *soakMachine) {
	ctx, pod := s.env.T.Context(), m.NewPod(fmt.Sprintf("pinned-%d", s.steps))
	budget := s.addBudget(pod.Name, 1)
	s.env.Must(s.env.Target.Client.Create(ctx, pod))
	s.within(8*time.Second, func() { s.env.Must(s.env.Target.Client.Delete(ctx, budget)) })
}

func (s *soak) rollingPool() *sandbox.Pool { return s.pools[0] }

// roll gives a pool a new class, as each change of a pool does in Gardener.
func (s *soak) roll(*soakMachine) {
	ctx, pool, class := s.env.T.Context(), s.rollingPool(), &machinev1.MachineClass{}
	s.env.Must(s.env.Control.Client.Get(ctx, client.ObjectKey{Namespace: s.env.Namespace, Name: pool.Class}, class))
	class.ObjectMeta = s.env.Named(fmt.Sprintf("%s-%d", pool.Class, s.steps))
	s.env.Must(s.env.Control.Client.Create(ctx, class))
	s.env.Must(pool.Update(ctx, func(d *machinev1.MachineDeployment) {
		d.Spec.Template.Spec.Class.Name = class.Name
		d.Spec.Strategy.RollingUpdate.MaxSurge.IntVal = d.Spec.Replicas
	}))
}
