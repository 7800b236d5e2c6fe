package restarts

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

const soakAdminKey = "example.com/admin"

// soakMachine is a machine with what has been done to it.
type soakMachine struct {
	*sandbox.Machine
	replacement string
	// released is set once its node may finish its bootstrap, and doomed once it can only be replaced.
	released, doomed bool
	marks            soakMarks
	nudgedAt         time.Time
	// oddMarksUntil is set while our annotation on its Node, or what it protected, may be wrong.
	oddMarksUntil time.Time
	pin           *soakPin
}

// soakMarks are an administrator's marks on a Node.
type soakMarks struct {
	cordoned, tainted bool
	scaleDownDisabled string
}

type soakWorld struct {
	machines map[string]*machinev1.Machine
	nodes    map[string]*corev1.Node
	ledger   *ledger.Ledger
	// live holds those whose Machine is there and not being deleted, by pool and age.
	live []*soakMachine
}

func (s *soak) look() {
	env, ctx := s.env, s.env.T.Context()
	var machines machinev1.MachineList
	var nodes corev1.NodeList
	// The Nodes come first: MCM cordons one only after its Machine shows the deletion.
	env.Must(env.Target.Client.List(ctx, &nodes, client.MatchingLabels{sandbox.EnvLabel: env.Namespace}))
	env.Must(env.Control.Client.List(ctx, &machines, client.InNamespace(env.Namespace)))
	s.world = soakWorld{machines: map[string]*machinev1.Machine{}, nodes: map[string]*corev1.Node{}, ledger: readLedger(env)}
	for i, node := range nodes.Items {
		s.world.nodes[node.Name] = &nodes.Items[i]
	}
	for i, object := range machines.Items {
		s.world.machines[object.Name] = &machines.Items[i]
	}
	for _, m := range env.Machines() {
		if object := s.world.machines[m.Name]; object != nil && object.DeletionTimestamp == nil && s.world.nodes[m.NodeName] != nil {
			if s.machines[m.Name] == nil {
				s.admitNewcomer(m)
			}
			s.world.live = append(s.world.live, s.machines[m.Name])
		}
	}
}

// admitNewcomer lets a new node finish its bootstrap, often some time after MCM has called it Running.
func (s *soak) admitNewcomer(machine *sandbox.Machine) {
	m := &soakMachine{Machine: machine}
	s.machines[m.Name] = m
	s.within(8*time.Second, func() {
		m.Behave(sandbox.Behavior{})
		m.released = true
	})
}

// hurryMCM has MCM look at dead nodes more often than once a minute.
func (s *soak) hurryMCM() {
	for _, m := range s.world.live {
		if s.world.machines[m.Name].Status.CurrentStatus.Phase == machinev1.MachineUnknown && m.doomed && time.Since(m.nudgedAt) > 3*time.Second {
			m.nudgedAt = time.Now()
			s.unlessGone(m.NudgeMCM(s.env.T.Context()))
		}
	}
}

// resumeHalts lifts each halt a while after its restart has ended.
func (s *soak) resumeHalts() {
	for name, halt := range s.world.ledger.Halts {
		if _, underWay := s.world.ledger.Restarts[name]; !underWay && time.Since(halt.Since) > 2*time.Second {
			s.halts++
			s.env.T.Logf("halt: %s: %s", name, halt.Message)
			s.editLedger(func(l *ledger.Ledger) { delete(l.Halts, name) })
		}
	}
}

func (s *soak) editLedger(change func(*ledger.Ledger)) {
	s.env.Eventually(func() error {
		_, err := ledgerStore(s.env).Update(s.env.T.Context(), func(l *ledger.Ledger) error { change(l); return nil })
		return err
	})
}

// refill gives scrubbed machines a new replacement, each of which takes another restart.
func (s *soak) refill() {
	for _, m := range s.world.live {
		if s.claimsScrubbed(m) && s.random.IntN(4) == 0 {
			m.replacement = fmt.Sprintf("#!/bin/sh\n# step %d\n", s.steps)
			s.unlessGone(setPolicy(s.env.T.Context(), m.Machine, sandbox.Policy{"replacement": m.replacement}))
		}
	}
}

func (s *soak) unlessGone(err error) {
	s.env.T.Helper()
	s.env.Must(client.IgnoreNotFound(err))
}

// claimsScrubbed reports whether the record says that the VM holds the current replacement.
func (s *soak) claimsScrubbed(m *soakMachine) bool {
	r, err := record.Parse(s.world.machines[m.Name].Annotations[record.Annotation])
	return err == nil && r.State == record.Scrubbed && r.Scrub.Content != nil && *r.Scrub.Content == plan.Digest([]byte(m.replacement))
}

// check holds the invariants that the warden's gates cannot see.
func (s *soak) check() error {
	s.warden.checkLimit()
	errs := []error{s.warden.err(), s.uptime.Err()}
	for _, m := range s.world.live {
		errs = append(errs, s.checkMarks(m), s.checkPin(m))
		for _, value := range m.VM().UserData {
			if s.claimsScrubbed(m) && (bytes.Contains(value, []byte(sandbox.UserDataMarker)) || m.replacement != "" && string(value) != m.replacement) {
				errs = append(errs, fmt.Errorf("%s is recorded as scrubbed, but its VM holds %.40q", m.Name, value))
			}
		}
	}
	return errors.Join(errs...)
}

func (s *soak) checkMarks(m *soakMachine) error {
	if !m.oddMarksUntil.IsZero() {
		return nil
	}
	node, want := s.world.nodes[m.NodeName], m.marks
	got := soakMarks{node.Spec.Unschedulable, carriesTaint(node, soakAdminKey), node.Annotations[record.ScaleDownDisabled]}
	if hasOurTaint(node) {
		want.cordoned, want.scaleDownDisabled = got.cordoned || want.cordoned, got.scaleDownDisabled
	}
	if m.Pool == s.rollingPool() {
		want.scaleDownDisabled = got.scaleDownDisabled // MCM sets and removes it in a rollout
	}
	if got != want {
		return fmt.Errorf("the Node of %s has the marks %+v, and others left it with %+v", m.Name, got, want)
	}
	return nil
}

// settled fails while anything is left to do or to undo.
func (s *soak) settled() error {
	var errs []error
	if l := s.world.ledger; len(l.Restarts)+len(l.Halts)+len(s.remedies) > 0 {
		errs = append(errs, fmt.Errorf("%d faults have not ended, and the ledger is %+v", len(s.remedies), l))
	}
	for _, node := range s.world.nodes {
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		if _, marked := node.Annotations[record.MarksAnnotation]; marked || excluded || hasOurTaint(node) {
			errs = append(errs, fmt.Errorf("node %s has our marks", node.Name))
		}
	}
	for _, vm := range s.env.AWS.List() {
		if vm.Power != cloud.Running && vm.Power != cloud.Terminated {
			errs = append(errs, fmt.Errorf("the VM of %s is %s", vm.Name, vm.Power))
		}
	}
	for _, m := range s.world.live {
		if object := s.world.machines[m.Name]; !m.doomed && !s.claimsScrubbed(m) {
			errs = append(errs, fmt.Errorf("%s is %s, with the record %s", m.Name, object.Status.CurrentStatus.Phase, object.Annotations[record.Annotation]))
		}
	}
	return errors.Join(errs...)
}

// setMarks changes the administrator's marks. A cordon or the autoscaler's annotation
// that is set under ours cannot be told from it, so those change only on an unmarked Node.
func (s *soak) setMarks(m *soakMachine, change func(*soakMarks)) {
	var marks soakMarks
	err := m.UpdateNode(s.env.T.Context(), func(node *corev1.Node) {
		marks = m.marks
		change(&marks)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == soakAdminKey })
		if marks.tainted {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: soakAdminKey, Effect: corev1.TaintEffectPreferNoSchedule})
		}
		ours := hasOurTaint(node)
		if marks.cordoned = marks.cordoned && (m.marks.cordoned || !ours); marks.cordoned != m.marks.cordoned {
			node.Spec.Unschedulable = marks.cordoned
		}
		if ours {
			marks.scaleDownDisabled = m.marks.scaleDownDisabled
		} else if marks.scaleDownDisabled != m.marks.scaleDownDisabled {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, record.ScaleDownDisabled, marks.scaleDownDisabled)
		}
	})
	s.unlessGone(err)
	m.marks = marks
}
