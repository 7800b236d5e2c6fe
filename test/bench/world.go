package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

// images gives a Node its real size.
const images = 50

// world is one cluster with one pool of bootstrapped machines that are opted in.
type world struct {
	options
	clusters *sandbox.Clusters
	env      *sandbox.Env
	pool     *sandbox.Pool
	machines []*sandbox.Machine
	// state is what all the machines are recorded as.
	state   record.State
	hasPods bool
	stopped sync.Map // from a VM's name to when it last reached stopped
}

func (w *world) start(ctx context.Context, provider string, size int) (err error) {
	gate := fmt.Sprintf("--feature-gates=WatchList=%t", w.streamed)
	if w.clusters, err = sandbox.StartClusters(ctx, sandbox.ClusterOptions{Single: true, APIServerFlags: []string{gate}}); err != nil {
		return err
	}
	// The namespace is part of each AWS node's name, which must fit a label.
	options := sandbox.Options{Namespace: "shoot--dev--bench", NoHeartbeats: true, Azure: azuresim.Options{AlsoUserData: true}}
	options.GCP.OperationDelay = w.operationTime
	if w.env, err = w.clusters.NewEnv(ctx, options); err != nil {
		return err
	}
	if w.streamed {
		if err := w.checkStreaming(ctx); err != nil {
			return fmt.Errorf("the API server does not stream lists; put a later etcd into KUBEBUILDER_ASSETS: %w", err)
		}
	}
	clouds := w.env.Clouds()
	i := slices.IndexFunc(clouds, func(c sim.Cloud) bool { return strings.EqualFold(c.Provider(), provider) })
	if i < 0 {
		return errors.New("--clouds takes gcp, azure and aws")
	}
	clouds[i].OnPower(func(vm sim.VM) {
		if vm.Power == cloud.Stopped {
			w.stopped.Store(vm.Name, time.Now())
		}
	})
	policy := sandbox.Policy{"mode": "enforce", "replacement": strings.Repeat("#", w.replacementKiB<<10)}
	if w.pool, err = w.env.AddPool(ctx, sandbox.PoolSpec{Cloud: clouds[i], Size: size, Images: images, Policy: policy}); err != nil {
		return err
	}
	w.machines = w.pool.Machines()
	return nil
}

func (w *world) checkStreaming(ctx context.Context) error {
	stream, err := w.env.Target.Clientset.CoreV1().Namespaces().Watch(ctx, metav1.ListOptions{
		SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	})
	if err != nil {
		return err
	}
	defer stream.Stop()
	if first := <-stream.ResultChan(); first.Type != watch.Added {
		return errors.New("the stream began with an error")
	}
	return nil
}

func (w *world) close() (err error) {
	if w.env != nil {
		err = w.env.Close()
	}
	if w.clusters != nil {
		w.clusters.Close()
	}
	return err
}

func each(ctx context.Context, machines []*sandbox.Machine, do func(context.Context, *sandbox.Machine) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, m := range machines {
		group.Go(func() error { return do(ctx, m) })
	}
	return group.Wait()
}

// reset gives the VMs their userdata back, and takes the records off.
func (w *world) reset(ctx context.Context) error {
	if w.state == "" {
		return nil
	}
	w.state = ""
	forget := fmt.Appendf(nil, `{"metadata":{"labels":{%q:null},"annotations":{%q:null}}}`, record.StateLabel, record.Annotation)
	slot := cloud.SlotName("userData")
	if w.pool.Cloud == w.env.GCP {
		slot = "startup-script"
	}
	return each(ctx, w.machines, func(ctx context.Context, m *sandbox.Machine) error {
		w.pool.Cloud.SetUserData(m.Name, slot, m.UserData)
		return w.env.Control.Client.Patch(ctx, &machinev1.Machine{ObjectMeta: w.env.Named(m.Name)}, client.RawPatch(types.MergePatchType, forget))
	})
}

// waitForAll returns once every Machine of the pool has the state. It watches only their metadata, to take little CPU from the binary.
func (w *world) waitForAll(ctx context.Context, run *sandbox.Scrubber, pool *sandbox.Pool, state record.State) error {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(machinev1.SchemeGroupVersion.WithKind("MachineList"))
	for reached := map[string]bool{}; len(reached) < pool.Size; {
		stream, err := w.env.Control.Client.Watch(ctx, list, client.InNamespace(w.env.Namespace),
			client.MatchingLabels{record.StateLabel: string(state), "name": pool.Deployment}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
		if err != nil {
			return fmt.Errorf("%d machines are %s: %w; %s", len(reached), state, err, run.Tail(10))
		}
		for open := true; open && len(reached) < pool.Size && !run.Exited(); {
			var event watch.Event
			select {
			case event, open = <-stream.ResultChan():
			case <-run.Done():
			}
			if object, ok := event.Object.(client.Object); ok && event.Type == watch.Added {
				reached[object.GetName()] = true
			}
		}
		if stream.Stop(); run.Exited() {
			return fmt.Errorf("the controller has ended; %s", run.Tail(10))
		}
	}
	return nil
}
