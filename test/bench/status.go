package main

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"strings"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/ledger"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

const (
	machinesPerShoot = 10
	statusRuns       = 3
)

// statusOfSeed measures `status -A` on a cluster of its own, so it plays only in the first world.
// The shoots have no VMs or Nodes, since the command reads none.
func (w *world) statusOfSeed(ctx context.Context) error {
	if w.pool.Size != w.sizes[0] || !strings.EqualFold(w.pool.Cloud.Provider(), w.clouds[0]) {
		return nil
	}
	model, err := w.machines[0].Object(ctx)
	if err != nil {
		return err
	}
	binary, err := sandbox.Binary()
	if err != nil {
		return err
	}
	seed := &world{options: w.options}
	defer func() { _ = seed.close() }() // the measurement stands
	if err := seed.start(ctx, w.clouds[0], 0); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range seedShoots {
		group.Go(func() error {
			return addRollout(groupCtx, seed.env.Control.Client, shootNamespace(i), model, i%machinesPerShoot)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}

	seed.pool.Size = seedShoots * machinesPerShoot
	for range statusRuns {
		m := seed.meter()
		if m.process, err = seed.env.StartProcess(exec.Command(binary, "status", "-A", "--kubeconfig="+seed.env.ControlProxy.Kubeconfig)); err != nil {
			return err
		}
		if err := m.sampleUntil(ctx, m.process.Exited); err != nil {
			return err
		}
		if !strings.Contains(m.process.Stdout(), fmt.Sprintf(" of %d scrubbed", seed.pool.Size)) {
			return fmt.Errorf("status did not count every machine: %s", m.process.Tail(10))
		}
		m.print("status -A", seed.pool.Size, fmt.Sprint(seedShoots, " shoots"))
	}
	return nil
}

// addRollout makes a shoot with that many scrubbed machines, one in a restart, and the others waiting.
func addRollout(ctx context.Context, c client.Client, namespace string, model *machinev1.Machine, scrubbed int) error {
	now := time.Now()
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }
	lease := coordinationv1.LeaseSpec{HolderIdentity: new("pod"), LeaseDurationSeconds: new(int32(3600)), RenewTime: &metav1.MicroTime{Time: now}}
	for _, object := range []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}},
		&corev1.ConfigMap{ObjectMeta: named(ledger.Name), Data: map[string]string{ledger.Key: `{"version":1,"controller":{"defaults":{}}}`}},
		&coordinationv1.Lease{ObjectMeta: named(ledger.Name), Spec: lease},
		&machinev1.MachineSet{ObjectMeta: named(namespace + "-worker-z1-7c9d4")},
	} {
		if err := c.Create(ctx, object); err != nil {
			return err
		}
	}
	for i := range machinesPerShoot {
		r := record.Record{Instance: model.Spec.ProviderID, Time: now, Outcome: record.Outcomef(record.Waiting, record.RestartLimit, "The machine waits for its turn.")}
		if i < scrubbed {
			r.State, r.Reason, r.Scrub = record.Scrubbed, record.Blanked, &record.Scrub{Reason: record.Blanked, Time: now, RestartSeconds: 240}
		} else if i == scrubbed {
			r.State, r.Reason, r.Restart = record.Restarting, record.Drain, &record.Restart{Step: record.Drain, BeganAt: now}
		}
		text, err := r.Encode()
		if err != nil {
			return err
		}
		machine := &machinev1.Machine{ObjectMeta: named(fmt.Sprintf("%s-worker-z1-7c9d4-%05d", namespace, i)), Spec: *model.Spec.DeepCopy()}
		machine.Labels, machine.Annotations = maps.Clone(model.Labels), map[string]string{record.Annotation: text}
		if err := c.Create(ctx, machine); err != nil {
			return err
		}
		model.Status.DeepCopyInto(&machine.Status)
		if err := c.Status().Update(ctx, machine); err != nil {
			return err
		}
	}
	return nil
}
