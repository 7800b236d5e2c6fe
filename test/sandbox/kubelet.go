package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// kubelet plays a node's kubelet and agent, and the controllers that take its startup taints off.
type kubelet struct {
	*Machine
	done []Step
	// leases holds when each Lease was renewed in this boot.
	leases map[client.ObjectKey]time.Time
	// initRuns holds when each pod's init container last ran.
	initRuns map[types.UID]time.Time
	// podsSince holds when each pod began to start or to end.
	podsSince map[podStage]time.Time
	// stopsSeen counts the VM's stops that have brought ShutdownTaint.
	stopsSeen int
}

func (k *kubelet) start() {
	e := k.env
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.life.Err() != nil {
		return
	}
	e.nodes.machines.Store(k.NodeName, k.Machine)
	e.kubelets.Go(func() {
		defer e.nodes.machines.Delete(k.NodeName)
		for cloud.Sleep(e.life, e.options.StepDelay) {
			if k.sync(e.life) != nil {
				continue // mostly a conflict, from a cache that lags
			}
			if k.gone() && e.nodes.node(k.NodeName) == nil {
				return
			}
			var heartbeat <-chan time.Time
			if !e.options.NoHeartbeats {
				heartbeat = time.After(k.leasePeriod() / 2)
			}
			select {
			case <-k.wakeups:
			case <-heartbeat:
			case <-e.life.Done():
			}
		}
	})
}

// sync makes one change to the Node, whose event leads to the next.
func (k *kubelet) sync(ctx context.Context) error {
	vm, behavior, target := k.VM(), *k.behavior.Load(), k.env.Target.Client
	if !slices.Contains(k.done, Register) {
		if vm.Power != cloud.Running || behavior.holds(Register) {
			return nil
		}
		return k.register(ctx, k.newNode(vm.BootID))
	}
	seen := k.env.nodes.node(k.NodeName)
	if seen == nil {
		return nil
	}
	node := seen.DeepCopy()
	rebooted := vm.BootID != node.Status.NodeInfo.BootID
	up := vm.Power == cloud.Running && (!rebooted || !behavior.StayDown)
	if k.env.options.ShutdownTaint {
		if changed, err := k.followShutdown(ctx, node, vm, up && !rebooted, behavior); changed {
			return err
		}
	}
	switch {
	case up:
		node.Status.NodeInfo.BootID = vm.BootID
		setReady(node, !behavior.holds(BecomeReady) && (!rebooted || behavior.Seamless))
		k.attachVolumes(node, behavior)
	case !behavior.Seamless && conditionOf(node, corev1.NodeReady) == corev1.ConditionTrue:
		setReady(node, false) // as in a graceful node shutdown
	}
	if !up || rebooted {
		clear(k.leases)
	}
	if !equality.Semantic.DeepEqual(node.Status, seen.Status) {
		return target.Status().Update(ctx, node)
	}
	if !up && behavior.Seamless {
		return nil
	}
	if !up {
		return k.losePods(ctx)
	}
	if steps := k.stepsLeft(); len(steps) > 0 {
		k.apply(steps[0], node)
		if err := target.Update(ctx, node); err != nil {
			return err
		}
		k.done = append(k.done, steps[0])
		k.wake()
	}
	return errors.Join(k.renewLeases(ctx), k.runPods(ctx, vm.BootID, behavior))
}

// followShutdown plays the cloud-controller-manager. It taints the Node after each stop, even one too short to be seen.
func (k *kubelet) followShutdown(ctx context.Context, node *corev1.Node, vm sim.VM, booted bool, behavior Behavior) (changed bool, err error) {
	at := slices.IndexFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == ShutdownTaint.Key })
	switch {
	case at >= 0 && booted && conditionOf(node, corev1.NodeReady) == corev1.ConditionTrue && !behavior.KeepShutdownTaint:
		node.Spec.Taints = slices.Delete(node.Spec.Taints, at, at+1)
	case at < 0 && vm.Stops > k.stopsSeen && vm.Power != cloud.Stopping:
		node.Spec.Taints = append(node.Spec.Taints, ShutdownTaint)
	default:
		return false, nil
	}
	if err = k.env.Target.Client.Update(ctx, node); err == nil {
		k.stopsSeen = vm.Stops
	}
	return true, err
}

func (k *kubelet) stepsLeft() []Step {
	behavior := k.behavior.Load()
	return slices.DeleteFunc(slices.Clone(oneTimeSteps), func(step Step) bool { return behavior.holds(step) || slices.Contains(k.done, step) })
}

func (k *kubelet) register(ctx context.Context, node *corev1.Node) error {
	if k.Pool.needsToken {
		if err := k.checkToken(ctx); err != nil {
			return err
		}
	}
	if err := k.env.Target.Client.Create(ctx, node); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	k.done, k.leases = append(k.done, Register), map[client.ObjectKey]time.Time{}
	return k.renewLeases(ctx)
}

// registerBootstrapped creates the Node with every step done that is not held.
func (k *kubelet) registerBootstrapped(ctx context.Context) (*corev1.Node, error) {
	node, behavior := k.newNode(k.VM().BootID), k.behavior.Load()
	if behavior.holds(Register) {
		return node, nil
	}
	k.done = k.stepsLeft()
	for _, step := range k.done {
		k.apply(step, node)
	}
	setReady(node, !behavior.holds(BecomeReady))
	return node, k.register(ctx, node)
}

// checkToken lets a node join only if its userdata holds the bootstrap token that MCM made for it.
func (k *kubelet) checkToken(ctx context.Context) error {
	token := bootstrapToken.FindStringSubmatch(string(k.UserData))
	if token == nil {
		return fmt.Errorf("the userdata of %s holds no bootstrap token", k.Name)
	}
	secret, err := k.env.Target.Clientset.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, "bootstrap-token-"+token[1], metav1.GetOptions{})
	if err == nil && string(secret.Data["token-secret"]) != token[2] {
		err = fmt.Errorf("the bootstrap token of %s is wrong", k.Name)
	}
	return err
}

func (k *kubelet) leasePeriod() time.Duration {
	if options := k.env.Target.options; options.Controllers {
		return options.NodeGrace / 5
	}
	return 10 * time.Second
}

func (k *kubelet) renewLeases(ctx context.Context) error {
	if k.env.options.NoHeartbeats {
		return nil
	}
	keys := []client.ObjectKey{{Namespace: corev1.NamespaceNodeLease, Name: k.NodeName}}
	if !k.behavior.Load().SilentAgent {
		keys = append(keys, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "gardener-node-agent-" + k.NodeName})
	}
	for _, key := range keys {
		now := metav1.NowMicro()
		if now.Sub(k.leases[key]) < k.leasePeriod() {
			continue
		}
		leases := k.env.Target.Clientset.CoordinationV1().Leases(key.Namespace)
		patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, now.UTC().Format(metav1.RFC3339Micro))
		_, err := leases.Patch(ctx, key.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if apierrors.IsNotFound(err) {
			_, err = leases.Create(ctx, &coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{Name: key.Name},
				Spec:       coordinationv1.LeaseSpec{HolderIdentity: &key.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: &now},
			}, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
		k.leases[key] = now.Time
	}
	return nil
}

// Heartbeat posts the Node's status with new heartbeat times, as a kubelet does every few minutes.
func (m *Machine) Heartbeat(ctx context.Context) error {
	return UpdateStatus(ctx, m.env.Target.Client, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.NodeName}}, func(node *corev1.Node) {
		for i := range node.Status.Conditions {
			// The times are in whole seconds, and an unchanged object makes no event.
			beat := &node.Status.Conditions[i].LastHeartbeatTime
			*beat = metav1.NewTime(beat.Add(max(time.Second, time.Since(beat.Time))))
		}
	})
}
