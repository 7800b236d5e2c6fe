package sandbox

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// nodeWatch is the one cache of Nodes and Pods that all kubelets of a cluster share.
type nodeWatch struct {
	nodes, pods cache.SharedIndexInformer
	machines    sync.Map // from a Node's name to its *Machine
	stop        func()
}

const byNode = "node"

func (c *Cluster) watchNodes() *nodeWatch {
	c.watchOnce.Do(func() {
		index := cache.Indexers{byNode: func(object any) ([]string, error) { return []string{nodeNameOf(object)}, nil }}
		w := &nodeWatch{
			nodes: coreinformers.NewNodeInformer(c.Clientset, 0, nil),
			pods: coreinformers.NewFilteredPodInformer(c.Clientset, metav1.NamespaceAll, 0, index,
				func(options *metav1.ListOptions) { options.LabelSelector = "!" + IgnoredPodLabel }),
		}
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		for _, informer := range []cache.SharedIndexInformer{w.nodes, w.pods} {
			_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
				AddFunc: w.wake, DeleteFunc: w.wake, UpdateFunc: func(_, object any) { w.wake(object) },
			})
			utilruntime.Must(err) // only a stopped informer refuses
			running.Go(func() { informer.RunWithContext(ctx) })
		}
		w.stop = func() {
			cancel()
			running.Wait()
		}
		c.nodes = w
	})
	return c.nodes
}

func nodeNameOf(object any) string {
	switch object := object.(type) {
	case *corev1.Node:
		return object.Name
	case *corev1.Pod:
		return object.Spec.NodeName
	case cache.DeletedFinalStateUnknown:
		return nodeNameOf(object.Obj)
	}
	return ""
}

func (w *nodeWatch) wake(object any) {
	if m, found := w.machines.Load(nodeNameOf(object)); found {
		m.(*Machine).wake()
	}
}

// node returns the cache's own copy, or nil.
func (w *nodeWatch) node(name string) *corev1.Node {
	object, _, _ := w.nodes.GetStore().GetByKey(name) // a store in memory does not fail
	node, _ := object.(*corev1.Node)
	return node
}

func (w *nodeWatch) podsOn(node string) []*corev1.Pod {
	objects, _ := w.pods.GetIndexer().ByIndex(byNode, node) // the index exists
	pods := make([]*corev1.Pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*corev1.Pod).DeepCopy()
	}
	return pods
}
