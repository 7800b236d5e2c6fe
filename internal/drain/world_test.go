package drain

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const zone, host = corev1.LabelTopologyZone, corev1.LabelHostname

// world is a Cluster of the nodes a, b and c, each in a zone of its name and with 4 CPUs. Node a is the one to drain.
type world struct {
	Drain
	nodes    []*corev1.Node
	down     []string
	pods     []*corev1.Pod
	replicas map[record.Workload]int
	budgets  []*Budget
	volumes  map[string]*corev1.PersistentVolume
	// blind is set if the role may read neither owners nor volumes.
	blind  bool
	now    time.Time
	serial int
}

type edit = func(*corev1.Pod)

func newWorld() *world {
	w := &world{replicas: map[record.Workload]int{}, volumes: map[string]*corev1.PersistentVolume{}, now: time.Unix(1e9, 0)}
	w.Drain = Drain{Node: "a", Ready: func(node string) bool { return !slices.Contains(w.down, node) }}
	for _, name := range []string{"a", "b", "c"} {
		w.nodes = append(w.nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{zone: name, host: name}},
			Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("4"), "pods": resource.MustParse("110")}},
		})
	}
	return w
}

func (w *world) Nodes() iter.Seq[*corev1.Node] { return slices.Values(w.nodes) }

func (w *world) PodsOn(node string) []*corev1.Pod {
	return filter(w.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node })
}

func (w *world) Pods(namespace string, selector labels.Selector) []*corev1.Pod {
	return filter(w.pods, func(pod *corev1.Pod) bool {
		return (namespace == "" || pod.Namespace == namespace) && selector.Matches(labels.Set(pod.Labels))
	})
}

func (w *world) Members(of record.Workload) []*corev1.Pod {
	return filter(w.pods, func(pod *corev1.Pod) bool { return workloadOf(pod) == of })
}

func (w *world) Replicas(of record.Workload) (int, bool) {
	_, kind, _ := of.Split()
	return w.replicas[of], !w.blind && !strings.Contains(kind, ".")
}

func (w *world) Budgets(string) []*Budget { return w.budgets }

func (w *world) Volume(_, claim string) (*corev1.PersistentVolume, bool) {
	return w.volumes[claim], !w.blind
}

// app adds a StatefulSet with a ready pod on each of the nodes, as in "aab". The pods are NAME-0, NAME-1 and so on.
func (w *world) app(name, nodes string, edits ...edit) {
	for i, node := range nodes {
		w.replicas[workloadOf(w.add(name, i, string(node), edits...))]++
	}
}

func (w *world) add(app string, i int, node string, edits ...edit) *corev1.Pod {
	w.serial++
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: fmt.Sprint(app, "-", i), UID: types.UID(fmt.Sprint(w.serial)), Labels: map[string]string{"app": app},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: app, UID: types.UID(app), Controller: new(true)}},
		},
		Spec:   corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{}}, TerminationGracePeriodSeconds: new(int64(30))},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	w.pods = append(w.pods, pod)
	return pod
}

func (w *world) pod(name string) *corev1.Pod {
	return w.pods[slices.IndexFunc(w.pods, func(pod *corev1.Pod) bool { return pod.Name == name })]
}

func (w *world) remove(name string) {
	w.pods = filter(w.pods, func(pod *corev1.Pod) bool { return pod.Name != name })
}

// replace has the pod leave, and gives it a ready successor of the same name on that node.
func (w *world) replace(name, node string, edits ...edit) {
	pod := w.pod(name)
	w.serial++
	pod.UID, pod.Spec.NodeName = types.UID(fmt.Sprint(w.serial)), node
	for _, edit := range edits {
		edit(pod)
	}
}

func (w *world) budget(app string, allowed int) *Budget {
	b := &Budget{namespace: "ns", name: app, selector: selectorOf(ofApp(app)), allowed: allowed}
	w.budgets = append(w.budgets, b)
	return b
}

// fill leaves that many CPUs free on each of the nodes b and c.
func (w *world) fill(b, c int) {
	w.app("filler-b", "b", cpu(4-b))
	w.app("filler-c", "c", cpu(4-c))
}

func (w *world) volume(key, value string) edit {
	const claim = "data"
	w.volumes[claim] = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv-" + claim}, Spec: corev1.PersistentVolumeSpec{
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: nodesWith(key, value)},
	}}
	return func(pod *corev1.Pod) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
	}
}

func (w *world) ours(name string) { w.Self = types.NamespacedName{Namespace: "ns", Name: name} }

func nodesWith(key, value string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
	}}}
}

func ofApp(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func cpu(n int) edit {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": *resource.NewQuantity(int64(n), resource.DecimalSI)}
	}
}

func pinned(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{host: pod.Spec.NodeName} }
func tolerant(pod *corev1.Pod) {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}
func unready(pod *corev1.Pod) { pod.Status.Conditions = nil }
func slow(pod *corev1.Pod)    { pod.Spec.TerminationGracePeriodSeconds = new(int64(600)) }
func vital(pod *corev1.Pod)   { pod.Spec.Priority = new(int32(criticalPriority)) }
func leaving(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{} }

func becomesReady(pod *corev1.Pod) {
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
}

func rejected(pod *corev1.Pod) {
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
	}}
}

func ownedBy(apiVersion, kind string) edit {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences[0].APIVersion, pod.OwnerReferences[0].Kind = apiVersion, kind
	}
}

var operated = ownedBy("postgresql.cnpg.io/v1", "Cluster")

func revision(hash string) edit {
	return func(pod *corev1.Pod) {
		owner := &pod.OwnerReferences[0]
		owner.Kind, owner.Name, owner.UID = "ReplicaSet", owner.Name+"-"+hash, types.UID(hash)
		pod.Labels["pod-template-hash"] = hash
	}
}

func hostPort(port int32, protocol corev1.Protocol, ip string) edit {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: port, Protocol: protocol, HostIP: ip}}
	}
}

func apartFrom(app, key string) edit {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: ofApp(app), TopologyKey: key}},
		}}
	}
}

func beside(app, key string) edit {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: ofApp(app), TopologyKey: key}},
		}}
	}
}

func spreadOver(key string, edits ...func(*corev1.TopologySpreadConstraint)) edit {
	return func(pod *corev1.Pod) {
		constraint := corev1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: ofApp(pod.Labels["app"])}
		for _, edit := range edits {
			edit(&constraint)
		}
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, constraint)
	}
}
