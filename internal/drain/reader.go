package drain

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// maxListsKept bounds a Reader's memory, where it is asked about many nodes.
const maxListsKept = 50

// Reader is a Cluster that asks the API server, and keeps the answers. It is for one moment and one goroutine.
type Reader struct {
	// Err is the first failure. After it every answer is empty, so no decision may be acted on.
	Err error
	// ManyNodes has it try whether one page holds the pods of the whole cluster, before it asks node by node.
	ManyNodes bool

	ctx    context.Context
	target *cluster.Client
	cached bool
	// refused holds the rights that the role lacks, with whether the current forecast has wanted each.
	refused map[string]bool

	pods map[podQuery][]*corev1.Pod
	// large holds the namespaces that have more pods than one page.
	large   map[string]bool
	scales  map[record.Workload]*autoscalingv1.Scale
	budgets map[string][]*Budget
	nodes   []*corev1.Node
	// nextNodes is the token of the next page of Nodes, and nil after the last.
	nextNodes *string
}

type podQuery struct {
	namespace, labels, node string
	owner                   record.Workload
}

// NewReader returns a Reader. A cached one takes pods from the API server's
// cache, which is indexed by node and may lag: good for a forecast, not for a pass.
func NewReader(ctx context.Context, target *cluster.Client, cached bool) *Reader {
	return &Reader{
		ctx: ctx, target: target, cached: cached, nextNodes: new(""), refused: map[string]bool{},
		pods: map[podQuery][]*corev1.Pod{}, large: map[string]bool{}, scales: map[record.Workload]*autoscalingv1.Scale{},
	}
}

// Forecast returns the drain's forecast, with the rights that it had to do without.
func (r *Reader) Forecast(d Drain) *Forecast {
	if len(r.pods) > maxListsKept {
		clear(r.pods)
	}
	f := d.Forecast(r)
	for _, right := range slices.Sorted(maps.Keys(r.refused)) {
		if r.refused[right] {
			f.Missing, r.refused[right] = append(f.Missing, right), false
		}
	}
	return &f
}

func (r *Reader) failed(what string, err error) bool {
	if err != nil && r.Err == nil {
		r.Err = fmt.Errorf("%s: %w", what, err)
	}
	return err != nil
}

// get runs a request that the role may lack the right for. An object that does not exist is a known answer.
func (r *Reader) get(resource, name string, request func() error) (known bool) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return true // a pod can refer to any name, and the client would fail the whole forecast on it
	}
	right := "get " + resource
	if _, refused := r.refused[right]; !refused {
		if err := request(); !apierrors.IsForbidden(err) {
			return apierrors.IsNotFound(err) || !r.failed(right, err)
		}
	}
	r.refused[right] = true
	return false
}

func (r *Reader) keep(query podQuery, items []corev1.Pod) (pods []*corev1.Pod) {
	// A search for room reads one node after another. The other lists are asked for again and again.
	if len(r.pods) > maxListsKept {
		maps.DeleteFunc(r.pods, func(kept podQuery, _ []*corev1.Pod) bool { return kept.node != "" })
	}
	for i := range items {
		notePin(&items[i])
		items[i].ManagedFields = nil
		pods = append(pods, &items[i])
	}
	// The cache answers in no order, and the same cluster must give the same message.
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	r.pods[query] = pods
	return pods
}

func (r *Reader) list(query podQuery) []*corev1.Pod {
	if pods, ok := r.pods[query]; ok || r.Err != nil {
		return pods
	}
	options := metav1.ListOptions{LabelSelector: query.labels}
	if query.node != "" {
		options.FieldSelector = "spec.nodeName=" + query.node
	}
	if r.cached {
		options.ResourceVersion = "0"
	}
	list, err := r.target.Core.Pods(query.namespace).List(r.ctx, options)
	if r.failed("list pods", err) {
		return nil
	}
	return r.keep(query, list.Items)
}

// PodsOn returns the pods of a node.
func (r *Reader) PodsOn(node string) []*corev1.Pod {
	if pods, fits := r.whole(corev1.NamespaceAll); fits {
		return filter(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node })
	}
	return r.list(podQuery{node: node})
}

// whole returns the pods of a namespace if they fit in one page, so that one request serves all its workloads.
func (r *Reader) whole(namespace string) (pods []*corev1.Pod, fits bool) {
	query := podQuery{namespace: namespace}
	if pods, ok := r.pods[query]; ok || r.Err != nil || r.large[namespace] || namespace == corev1.NamespaceAll && !r.ManyNodes {
		return pods, ok
	}
	page, err := r.target.Core.Pods(namespace).List(r.ctx, metav1.ListOptions{Limit: cluster.PageSize})
	if r.large[namespace] = r.failed("list pods", err) || page.Continue != ""; r.large[namespace] {
		return nil, false
	}
	return r.keep(query, page.Items), true
}

// Pods returns those of the namespace that match.
func (r *Reader) Pods(namespace string, selector labels.Selector) []*corev1.Pod {
	if pods, fits := r.whole(namespace); fits || labels.MatchesNothing(selector) {
		return filter(pods, func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) })
	}
	return r.list(podQuery{namespace: namespace, labels: selector.String()})
}

// Members returns the workload's pods.
func (r *Reader) Members(w record.Workload) []*corev1.Pod {
	namespace, _, _ := w.Split()
	member := func(pod *corev1.Pod) bool { return workloadOf(pod) == w }
	if pods, fits := r.whole(namespace); fits {
		return filter(pods, member)
	}
	if scale := r.scale(w); scale != nil && scale.Status.Selector == "" {
		return nil // the owner is gone
	} else if scale != nil {
		return filter(r.list(podQuery{namespace: namespace, labels: scale.Status.Selector}), member)
	}
	// With no selector, only the pods' owners tell.
	query := podQuery{owner: w}
	if pods, ok := r.pods[query]; ok || r.Err != nil {
		return pods
	}
	var members []corev1.Pod
	r.failed("list pods", cluster.Pages(metav1.ListOptions{}, func(options metav1.ListOptions) (*corev1.PodList, error) {
		return r.target.Core.Pods(namespace).List(r.ctx, options)
	}, func(page *corev1.PodList) {
		members = append(members, filter(page.Items, func(pod corev1.Pod) bool { return member(&pod) })...)
	}))
	return r.keep(query, members)
}

// scale is nil for an owner that cannot be asked, and empty for one that is gone.
func (r *Reader) scale(w record.Workload) *autoscalingv1.Scale {
	namespace, kind, name := w.Split()
	if scale, ok := r.scales[w]; ok || r.Err != nil || strings.Contains(kind, ".") {
		return scale
	}
	scale, resource := &autoscalingv1.Scale{}, strings.ToLower(kind)+"s"
	known := r.get(resource+"/scale", name, func() error {
		return r.target.Core.RESTClient().Get().AbsPath("/apis/apps/v1").Namespace(namespace).Resource(resource).Name(name).SubResource("scale").Do(r.ctx).Into(scale)
	})
	if !known {
		return nil
	} else if kind == "Deployment" && scale.Name == "" {
		scale = nil // a ReplicaSet can outlive its Deployment
	}
	r.scales[w] = scale
	return scale
}

// Replicas returns how many pods the owner wants.
func (r *Reader) Replicas(w record.Workload) (replicas int, known bool) {
	if scale := r.scale(w); scale != nil {
		return int(scale.Spec.Replicas), true
	}
	return 0, false
}

// Budgets returns those of a namespace. One list serves all namespaces.
func (r *Reader) Budgets(namespace string) []*Budget {
	if r.budgets == nil && r.Err == nil {
		r.budgets = map[string][]*Budget{}
		r.failed("list disruption budgets", cluster.Pages(metav1.ListOptions{}, func(options metav1.ListOptions) (*policyv1.PodDisruptionBudgetList, error) {
			return r.target.Policy.PodDisruptionBudgets("").List(r.ctx, options)
		}, func(page *policyv1.PodDisruptionBudgetList) {
			for _, pdb := range page.Items {
				r.budgets[pdb.Namespace] = append(r.budgets[pdb.Namespace], budgetOf(&pdb))
			}
		}))
	}
	return r.budgets[namespace]
}

// Volume returns the volume that a claim is bound to.
func (r *Reader) Volume(namespace, name string) (volume *corev1.PersistentVolume, known bool) {
	claim := &corev1.PersistentVolumeClaim{}
	known = r.get("persistentvolumeclaims", name, func() (err error) {
		claim, err = r.target.Core.PersistentVolumeClaims(namespace).Get(r.ctx, name, metav1.GetOptions{})
		return err
	})
	if !known || claim.Spec.VolumeName == "" {
		return nil, known
	}
	known = r.get("persistentvolumes", claim.Spec.VolumeName, func() (err error) {
		volume, err = r.target.Core.PersistentVolumes().Get(r.ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		return err
	})
	return volume, known
}

// Nodes yields what the scheduler goes by of each Node. A page is read when the loop gets to it.
func (r *Reader) Nodes() iter.Seq[*corev1.Node] {
	return func(yield func(*corev1.Node) bool) {
		for i := 0; i < len(r.nodes) || r.readNodes(); i++ {
			if !yield(r.nodes[i]) {
				return
			}
		}
	}
}

func (r *Reader) readNodes() (more bool) {
	for had := len(r.nodes); len(r.nodes) == had; {
		if r.nextNodes == nil || r.Err != nil {
			return false
		}
		page, err := r.target.Core.Nodes().List(r.ctx, metav1.ListOptions{Limit: cluster.PageSize, Continue: *r.nextNodes})
		if r.failed("list nodes", err) {
			return false
		}
		for _, node := range page.Items {
			r.nodes = append(r.nodes, &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}, Spec: node.Spec, Status: corev1.NodeStatus{Allocatable: node.Status.Allocatable},
			})
		}
		if r.nextNodes = new(page.Continue); page.Continue == "" {
			r.nextNodes = nil
		}
	}
	return true
}
