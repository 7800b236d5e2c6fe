package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// justNow is how recent a change must be that the binary is not blamed for having missed it.
const justNow = 5 * time.Second

// Uptime follows the pods of an Env's Deployments and StatefulSets, event by event, and checks the product's promise.
// It takes each eviction through the TargetProxy, and each stop of a VM, to be the binary's.
type Uptime struct {
	env *Env

	mu        sync.Mutex
	workloads map[string]*workloadUptime
	// asked holds when the binary last asked for the eviction of a pod of that name.
	asked    map[string]time.Time
	breaches []error
}

// Usage is what a workload has been through.
type Usage struct {
	Workload
	Evictions int
	// Down is the time with no ready pod.
	Down time.Duration
}

type workloadUptime struct {
	Usage
	// ready holds, for each ready pod, how often its VM had been stopped when it got ready.
	ready map[types.UID]int
	// unschedulable holds since when each such pod has been so.
	unschedulable map[types.UID]time.Time
	evicted       map[types.UID]bool
	downSince     time.Time
	// lostToOthers is when a pod last lost its readiness by no act of the binary's.
	lostToOthers time.Time
	// evictedFrom is the node that the binary took its ready pod from, until it has one again.
	evictedFrom string
}

// WatchUptime begins to follow the workloads, those to come included, until the Env is closed.
func (e *Env) WatchUptime() *Uptime {
	u := &Uptime{env: e, workloads: map[string]*workloadUptime{}, asked: map[string]time.Time{}}
	handler, err := e.nodes.pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { u.observe(object, false) },
		UpdateFunc: func(_, object any) { u.observe(object, false) },
		DeleteFunc: func(object any) { u.observe(object, true) },
	})
	utilruntime.Must(err) // only a stopped informer refuses
	e.onClose(func() { utilruntime.Must(e.nodes.pods.RemoveEventHandler(handler)) })
	e.TargetProxy.Gate().Intercept(func(call sim.Call) sim.Fault {
		if call.Op == "create pods/eviction" && call.Write {
			u.mu.Lock()
			defer u.mu.Unlock()
			u.asked[call.Target] = call.At
		}
		return sim.Fault{}
	})
	e.AWS.OnPower(func(vm sim.VM) {
		if vm.Power == cloud.Stopping {
			u.checkStop(e.Machine(vm.Name))
		}
	})
	return u
}

func (u *Uptime) observe(object any, gone bool) {
	if last, missed := object.(cache.DeletedFinalStateUnknown); missed {
		object = last.Obj
	}
	pod := object.(*corev1.Pod)
	spec, known := u.env.workloads.Load(pod.Labels[AppLabel])
	if !known || pod.Namespace != u.env.Namespace || spec.(Workload).Kind == DaemonSet {
		return
	}
	stops := 0
	if m, found := u.env.nodes.machines.Load(pod.Spec.NodeName); found {
		stops = m.(*Machine).VM().Stops
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	w := u.workloads[pod.Labels[AppLabel]]
	if w == nil {
		w = &workloadUptime{Usage: Usage{Workload: spec.(Workload)}, ready: map[types.UID]int{}, unschedulable: map[types.UID]time.Time{}, evicted: map[types.UID]bool{}}
		u.workloads[w.Name] = w
	}
	if podCondition(pod, corev1.DisruptionTarget).Reason == "EvictionByEvictionAPI" {
		w.evicted[pod.UID] = true
	}
	if gone || !Unschedulable(pod) {
		delete(w.unschedulable, pod.UID)
	} else if w.unschedulable[pod.UID].IsZero() {
		w.unschedulable[pod.UID] = time.Now()
	}
	switch stopsThen, was := w.ready[pod.UID]; {
	case !was && !gone && serving(pod):
		w.Down, w.downSince, w.evictedFrom = w.down(), time.Time{}, ""
		w.ready[pod.UID] = stops
	case was && (gone || !serving(pod)):
		u.lose(w, pod, stops > stopsThen)
	}
}

func (u *Uptime) lose(w *workloadUptime, pod *corev1.Pod, stopped bool) {
	if delete(w.ready, pod.UID); len(w.ready) == 0 {
		w.downSince = time.Now()
	}
	evicted := w.evicted[pod.UID] && time.Since(u.asked[pod.Name]) < justNow
	switch {
	case !evicted && !stopped:
		w.lostToOthers = time.Now()
	case w.Wanted() == 1 && evicted:
		w.evictedFrom = pod.Spec.NodeName
	case w.Wanted() > 1 && len(w.ready) == 0 && time.Since(w.lostToOthers) > justNow:
		u.breach("workload %s lost its last ready pod, %s on %s (evicted: %t, VM stopped: %t)", w.Name, pod.Name, pod.Spec.NodeName, evicted, stopped)
	}
}

func (u *Uptime) checkStop(m *Machine) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, w := range u.workloads {
		if _, exists := u.env.workloads.Load(w.Name); !exists {
			continue
		}
		for _, since := range w.unschedulable {
			if w.evictedFrom == m.NodeName && time.Since(since) > justNow {
				u.breach("%s was stopped while the one pod of %s, evicted from it, had nowhere to go", m.Name, w.Name)
			}
		}
	}
}

func (u *Uptime) breach(format string, args ...any) {
	u.breaches = append(u.breaches, fmt.Errorf("%s: %s", time.Now().UTC().Format(time.RFC3339Nano), fmt.Sprintf(format, args...)))
}

func (w *workloadUptime) down() time.Duration {
	if w.downSince.IsZero() {
		return w.Down
	}
	return w.Down + time.Since(w.downSince)
}

// Err returns the breaches of the promise so far.
func (u *Uptime) Err() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return errors.Join(u.breaches...)
}

// Usage returns the figures so far, sorted by workload.
func (u *Uptime) Usage() (all []Usage) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(u.workloads)) {
		w := u.workloads[name]
		all = append(all, Usage{Workload: w.Workload, Evictions: len(w.evicted), Down: w.down()})
	}
	return all
}
