package restarts

import (
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

// guarded expects that no restart begins after arrange, and that one ends well after lift, if there is one.
func guarded(state record.State, reason record.Reason, arrange, lift func(*trial)) func(*trial) {
	return func(tr *trial) {
		arrange(tr)
		tr.optIn()
		tr.expectNotBegun(ending{state: state, reason: reason})
		if lift != nil {
			lift(tr)
			tr.expect(endedWell)
		}
	}
}

func onVM(edit func(*awssim.Settings)) func(*trial) { return func(tr *trial) { tr.setVM(edit) } }

func onNode(edit func(*corev1.Node)) func(*trial) { return func(tr *trial) { tr.editNode(edit) } }

func onPolicy(key, value string) func(*trial) {
	return func(tr *trial) { tr.set(sandbox.Policy{key: value}) }
}

func onMachine(edit func(*machinev1.Machine)) func(*trial) {
	return func(tr *trial) { tr.Must(tr.m.Update(tr.T.Context(), edit)) }
}

func onDeployment(edit func(*machinev1.MachineDeployment)) func(*trial) {
	return func(tr *trial) { tr.Must(tr.m.Pool.Update(tr.T.Context(), edit)) }
}

func onHealth(configuration machinev1.MachineConfiguration) func(*trial) {
	return onMachine(func(m *machinev1.Machine) { m.Spec.MachineConfiguration = &configuration })
}

func TestNeverGuards(t *testing.T) {
	b := newBench(t)
	b.start()
	never := func(reason record.Reason, arrange, lift func(*trial)) func(*trial) {
		return guarded(record.Skipped, reason, arrange, lift)
	}
	b.try(t, trials{
		"restart never":     never(record.RestartForbidden, onPolicy("restart", "never"), onPolicy("restart", "allow")),
		"a spot instance":   never(record.SpotInstance, onVM(func(s *awssim.Settings) { s.Lifecycle = "spot" }), nil),
		"stop protection":   never(record.StopProtected, onVM(func(s *awssim.Settings) { s.StopProtected = true }), nil),
		"a placement group": never(record.MayNotStart, onVM(func(s *awssim.Settings) { s.PlacementGroup = "cluster" }), nil),
		"bare metal": never(record.SlowBoot, func(tr *trial) {
			tr.setVM(func(s *awssim.Settings) { s.Type = awssim.BareMetalType })
			tr.set(sandbox.Policy{"accept-risks": "local-disks"})
		}, nil),
		"a short health timeout": never(record.SlowBoot,
			onHealth(machinev1.MachineConfiguration{MachineHealthTimeout: &metav1.Duration{Duration: time.Minute}}), onHealth(machinev1.MachineConfiguration{})),
		"a control plane node": never(record.ControlPlaneNode, onNode(func(n *corev1.Node) { n.Labels["node-role.kubernetes.io/control-plane"] = "" }), nil),
		"local disks, until they are accepted": never(record.LocalDisks, func(tr *trial) {
			tr.setVM(func(s *awssim.Settings) { s.Type = awssim.LocalDiskType })
			tr.set(sandbox.Policy{"accept-risks": "no-replacement"})
		}, onPolicy("accept-risks", " No-Replacement, local-disks")),
		"no replacement, until that is accepted": never(record.NoReplacement,
			onHealth(machinev1.MachineConfiguration{DisableHealthTimeout: new(true)}), onPolicy("accept-risks", "no-replacement")),
		"if-risky and harmless userdata": never(record.RestartForbidden, onPolicy("restart", "if-risky"), nil),
		"if-risky and userdata that reruns at boot": func(tr *trial) {
			tr.AWS.SetUserData(tr.m.Name, awssim.Slot, []byte("#cloud-boothook\n#!/bin/sh\necho again\n"))
			tr.set(sandbox.Policy{"restart": "if-risky", "mode": "enforce"})
			tr.expect(endedWell)
		},
		"stop protection that comes during the drain": func(tr *trial) {
			release := tr.reach(atDrain)
			tr.setVM(func(s *awssim.Settings) { s.StopProtected = true })
			release()
			tr.expect(ending{state: record.Skipped, reason: record.StopProtected})
		},
	})
}

func TestNotNowGuards(t *testing.T) {
	b := newBench(t)
	const (
		preserve = "node.machine.sapcloud.io/preserve"
		doomed   = "ToBeDeletedByClusterAutoscaler"
	)
	sibling := func(phase machinev1.MachinePhase) func(*trial) {
		return func(tr *trial) {
			tr.Must(tr.m.Pool.Scale(tr.T.Context(), 2))
			tr.Must(tr.m.Pool.Machines()[1].SetPhase(tr.T.Context(), phase))
		}
	}
	cases := map[string]struct {
		reason        record.Reason
		arrange, lift func(*trial)
	}{
		"outside the window":        {record.OutsideWindow, func(tr *trial) { tr.set(windowUntil(time.Now().Add(-time.Hour))) }, onPolicy("restart-window", "")},
		"an administrator's cordon": {record.NodeCordoned, onNode(withCordon(true)), onNode(withCordon(false))},
		"a preserved node":          {record.Preserved, onNode(withAnnotation(preserve, "when-failed")), onNode(withAnnotation(preserve, "false"))},
		"an in-place update": {record.UpdatingInPlace,
			onNode(func(n *corev1.Node) { n.Labels[machinev1.LabelKeyNodeCandidateForUpdate] = "true" }),
			onNode(func(n *corev1.Node) { delete(n.Labels, machinev1.LabelKeyNodeCandidateForUpdate) })},
		"the autoscaler's taint": {record.MarkedForDeletion,
			onNode(withTaint(corev1.Taint{Key: doomed, Effect: corev1.TaintEffectNoSchedule})), onNode(withoutTaint(doomed))},
		"a frozen pool": {record.PoolFrozen,
			onDeployment(func(d *machinev1.MachineDeployment) { d.Labels["freeze"] = "True" }),
			onDeployment(func(d *machinev1.MachineDeployment) { delete(d.Labels, "freeze") })},
		"a rolling pool": {record.PoolRolling,
			onDeployment(func(d *machinev1.MachineDeployment) { d.Spec.Template.Spec.Class.Name += "-next" }),
			func(tr *trial) {
				onDeployment(func(d *machinev1.MachineDeployment) { d.Spec.Template.Spec.Class.Name = tr.m.Pool.Class })(tr)
			}},
		"a pool that scales up": {record.PoolUnhealthy, sibling(machinev1.MachinePending), sibling(machinev1.MachineRunning)},
	}
	// All is arranged before the controller starts, whose watches might otherwise show the opt-in first.
	held := map[string]*trial{}
	for name, tc := range cases {
		held[name] = b.newTrial(t)
		tc.arrange(held[name])
		held[name].optIn()
	}
	b.start()
	for name, tc := range cases {
		held[name].expectNotBegun(waitingFor(tc.reason, ""))
		tc.lift(held[name])
	}
	for _, tr := range held {
		tr.expect(endedWell)
	}

	last := b.newTrial(t)
	for _, m := range b.Machines() {
		if m != last.m {
			b.Must(m.UpdateNode(t.Context(), withTaint(adminTaint)))
		}
	}
	// Its own Node changes last, so the controller has seen the others by then.
	last.editNode(withCordon(true))
	last.optIn()
	last.expectNotBegun(waitingFor(record.NodeCordoned, ""))
	last.editNode(withCordon(false))
	last.expectNotBegun(waitingFor(record.NoOtherNode, ""))
	b.Must(b.spare.UpdateNode(t.Context(), withoutTaint(adminTaint.Key)))
	last.expect(endedWell)
}
