package restarts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// warden stands at the gates, and checks before each write takes effect what
// must hold whatever goes wrong. It takes every stop of a VM to be the binary's.
type warden struct {
	env   *sandboxtest.Env
	limit int

	mu       sync.Mutex
	breaches []error
	// tenants holds the pods that each Node had when it was cordoned.
	tenants   map[string][]types.UID
	downSince map[string]time.Time
	tally     wardenTally
	// ledgerDeletedAt excuses a stop whose intent a test has just deleted.
	ledgerDeletedAt time.Time
}

type wardenTally struct {
	stops, mostDown int
	// outages are the times from a stop until the VM ran again.
	outages []time.Duration
}

// postWarden must come before any other interceptor, since the first fault ends a call's way through a gate.
func postWarden(env *sandboxtest.Env, limit int) *warden {
	w := &warden{env: env, limit: limit, tenants: map[string][]types.UID{}, downSince: map[string]time.Time{}}
	guard := func(gate *sim.Gate, check func(context.Context, sim.Call) error) {
		gate.Intercept(func(call sim.Call) sim.Fault {
			if call.Write {
				w.note(check(context.Background(), call))
			}
			return sim.Fault{}
		})
	}
	guard(env.AWS.Gate(), w.checkCloudWrite)
	guard(env.GCP.Gate(), w.checkCloudWrite)
	guard(env.TargetProxy.Gate(), w.checkTargetWrite)
	env.AWS.OnPower(w.followPower)
	env.T.Cleanup(func() {
		if err := w.err(); err != nil {
			env.T.Error(err)
		}
	})
	return w
}

// note keeps a breach. An object that has gone proves none.
func (w *warden) note(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && !apierrors.IsNotFound(err) {
		w.breaches = append(w.breaches, fmt.Errorf("%s: %w", time.Now().UTC().Format(time.RFC3339Nano), err))
	}
}

// err returns the breaches so far, as an error that ends any wait.
func (w *warden) err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.breaches) == 0 {
		return nil
	}
	return sandbox.Final(errors.Join(w.breaches...))
}

func (w *warden) figures() wardenTally {
	w.mu.Lock()
	defer w.mu.Unlock()
	tally := w.tally
	tally.outages = slices.Sorted(slices.Values(tally.outages))
	return tally
}

func (w *warden) checkTargetWrite(ctx context.Context, call sim.Call) error {
	switch call.Op {
	case "create pods/eviction", "create events":
		return nil
	case "patch nodes":
		node := &corev1.Node{}
		if err := w.env.Target.Client.Get(ctx, client.ObjectKey{Name: call.Target}, node); err != nil || hasOurTaint(node) {
			return err
		}
		pods, err := w.podsOn(ctx, node.Name)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.tenants[node.Name] = pods
		return err
	}
	return fmt.Errorf("%s %s: only Events, evictions and patches of Nodes may change the target cluster", call.Op, call.Target)
}

func (w *warden) checkCloudWrite(ctx context.Context, call sim.Call) error {
	m := w.env.Machine(call.Target)
	node, err := m.Node(ctx)
	if err != nil {
		return err
	}
	if _, configured := node.Annotations[sandbox.AgentAnnotation]; !configured ||
		carriesTaint(node, sandbox.UninitializedTaint.Key) || carriesTaint(node, sandbox.CriticalComponentsTaint.Key) {
		return fmt.Errorf("%s for %s, which has not bootstrapped", call.Op, m.Name)
	}
	if call.Op != "StopInstances" || m.VM().Power != cloud.Running {
		return nil
	}

	l, ledgerErr := ledgerStore(w.env).Get(ctx)
	pods, podsErr := w.podsOn(ctx, node.Name)
	stored, recordErr := m.Record(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	// The last checks before a stop can take long, and a ledger that is deleted during them leaves the intent in the record.
	outlived := recordErr == nil && stored.UnderWay() && !stored.Restart.StopAt.IsZero() && w.ledgerDeletedAt.After(stored.Restart.StopAt)
	switch err := errors.Join(ledgerErr, podsErr); {
	case err != nil:
		return err
	case l.Restarts[m.Name].StopAt.IsZero() && !outlived && time.Since(w.ledgerDeletedAt) > 5*time.Second:
		return fmt.Errorf("%s is being stopped with no such intent in the ledger", m.Name)
	case !hasOurTaint(node):
		return fmt.Errorf("%s is being stopped, but its Node is open to pods", m.Name)
	case slices.ContainsFunc(pods, func(pod types.UID) bool { return slices.Contains(w.tenants[node.Name], pod) }):
		return fmt.Errorf("%s is being stopped with a pod on it, past any disruption budget", m.Name)
	}
	return nil
}

func (w *warden) podsOn(ctx context.Context, node string) ([]types.UID, error) {
	var pods corev1.PodList
	err := w.env.Target.Client.List(ctx, &pods, client.InNamespace(w.env.Namespace), client.MatchingFields{"spec.nodeName": node})
	var uids []types.UID
	for _, pod := range pods.Items {
		// A pod that tolerates every taint may stay, as long as its workload has another.
		if !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == "" }) {
			uids = append(uids, pod.UID)
		}
	}
	return uids, err
}

func (w *warden) followPower(vm sim.VM) {
	w.mu.Lock()
	switch since, down := w.downSince[vm.Name]; {
	case vm.Power == cloud.Stopping:
		w.tally.stops++
		w.downSince[vm.Name] = time.Now()
	case vm.Power == cloud.Running && down:
		w.tally.outages = append(w.tally.outages, time.Since(since))
		delete(w.downSince, vm.Name)
	}
	w.mu.Unlock()
	if vm.Power == cloud.Stopping {
		w.checkLimit()
	}
}

// checkLimit counts the VMs that are down. A Machine that is being deleted frees its place.
func (w *warden) checkLimit() {
	var down []string
	for _, vm := range w.env.AWS.List() {
		if vm.Power == cloud.Running || vm.Power == cloud.Terminated {
			continue
		}
		object, err := w.env.Machine(vm.Name).Object(context.Background())
		if w.note(err); err == nil && object.DeletionTimestamp == nil {
			down = append(down, vm.Name)
		}
	}
	if len(down) > w.limit {
		w.note(fmt.Errorf("%d VMs may be down at once, and these are: %s", w.limit, strings.Join(down, ", ")))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally.mostDown = max(w.tally.mostDown, len(down))
}

func hasOurTaint(node *corev1.Node) bool { return carriesTaint(node, record.Taint) }

func carriesTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}
