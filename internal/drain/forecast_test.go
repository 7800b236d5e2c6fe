package drain

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// forecasts holds cases by name. want is "" for a drain that may begin, else the kind of its first obstacle and a part of the text.
type forecasts map[string]struct {
	build func(*world)
	want  string
}

func (cases forecasts) run(t *testing.T) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.build(w)
			f, got := w.Forecast(w), ""
			switch {
			case f.Rival != "":
				got = "rival: node " + f.Rival + " needs " + f.Rivalry
			case f.Blocker != "":
				got = "blocked: " + f.Blocker
			case f.NoRoom != "":
				got = "no room: " + f.NoRoom
			case len(f.Staying) > 0:
				got = "stays: " + strings.Join(f.Staying, ", ")
			}
			kind, text, _ := strings.Cut(c.want, ": ")
			if (got == "") != (c.want == "") || !strings.HasPrefix(got, kind) || !strings.Contains(got, text) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestASingleReplicaMustFitElsewhere(t *testing.T) {
	taint := func(w *world, effect corev1.TaintEffect) {
		w.nodes = w.nodes[:2]
		w.nodes[1].Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: effect}}
	}
	forecasts{
		"it fits":        {func(w *world) { w.app("db", "a") }, ""},
		"no other node":  {func(w *world) { w.app("db", "a"); w.nodes = w.nodes[:1] }, "no room: there is no other node"},
		"its selector":   {func(w *world) { w.app("db", "a", pinned) }, "no room: pod ns/db-0 has nowhere to go: node b, which comes closest, does not match its node selector"},
		"unready itself": {func(w *world) { w.app("db", "a", pinned, unready) }, "no room: db-0"},
		"its node affinity": {func(w *world) {
			w.app("db", "a", func(pod *corev1.Pod) {
				pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: nodesWith(zone, "a")}}
			})
		}, "no room: selector or affinity"},
		"a taint":           {func(w *world) { w.app("db", "a"); taint(w, corev1.TaintEffectNoExecute) }, "no room: has the taint gpu"},
		"a preferred taint": {func(w *world) { w.app("db", "a"); taint(w, corev1.TaintEffectPreferNoSchedule) }, ""},
		"a tolerated taint": {func(w *world) {
			w.app("db", "a", func(pod *corev1.Pod) { pod.Spec.Tolerations = []corev1.Toleration{{Key: "gpu"}} })
			taint(w, corev1.TaintEffectNoSchedule)
		}, ""},
		"a cordon":   {func(w *world) { w.app("db", "a"); w.down = []string{"b"}; w.nodes[2].Spec.Unschedulable = true }, "no room: node c, which comes closest, has the taint node.kubernetes.io/unschedulable"},
		"nodes down": {func(w *world) { w.app("db", "a"); w.down, w.Others = []string{"b"}, []record.Restart{{Node: "c"}} }, "no room: is not Ready, or is being restarted"},

		"a volume in its zone":     {func(w *world) { w.app("db", "a", w.volume(zone, "a")) }, "no room: cannot reach its volume pv-data"},
		"two nodes in that zone":   {func(w *world) { w.app("db", "a", w.volume(zone, "a")); w.nodes[2].Labels[zone] = "a" }, ""},
		"a volume on its node":     {func(w *world) { w.app("db", "a", w.volume(host, "a")); w.nodes[2].Labels[zone] = "a" }, "no room: pv-data"},
		"a volume of unknown zone": {func(w *world) { w.app("db", "a", w.volume(zone, "b")); w.blind = true }, "no room: its volumes may not be read"},
		"a volume from before CSI": {func(w *world) {
			w.app("db", "a", w.volume(zone, "a"))
			w.volumes["data"] = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{zone: "a__d"}}}
		}, "no room: cannot reach its volume"},

		"just enough CPU":           {func(w *world) { w.app("db", "a", cpu(2)); w.fill(1, 2) }, ""},
		"too little CPU":            {func(w *world) { w.app("db", "a", cpu(3)); w.fill(1, 2) }, "no room: too little free cpu"},
		"requests add up":           {func(w *world) { w.app("db", "a", cpu(2)); w.app("mq", "a", cpu(2)); w.fill(1, 3) }, "no room: mq-0"},
		"the largest chooses first": {func(w *world) { w.app("db", "a", cpu(1)); w.app("mq", "a", cpu(3)); w.fill(3, 1) }, ""},
		"others need no room":       {func(w *world) { w.app("db", "a", cpu(2)); w.app("web", "ab", cpu(3)); w.fill(3, 2) }, ""},
		"finished pods take none": {func(w *world) {
			w.app("db", "a", cpu(2))
			w.fill(0, 0)
			w.pod("filler-c-0").Status.Phase = corev1.PodSucceeded
		}, ""},
		"no request on a full node": {func(w *world) { w.app("db", "a", cpu(0)); w.fill(-1, -1) }, ""},
		"an init container's request": {func(w *world) {
			w.app("db", "a", cpu(3), func(pod *corev1.Pod) { pod.Spec.InitContainers, pod.Spec.Containers = pod.Spec.Containers, nil })
			w.fill(2, 2)
		}, "no room: cpu"},
		"a resource that no other has": {func(w *world) {
			w.app("db", "a", cpu(1), func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Resources.Requests["nvidia.com/gpu"] = resource.MustParse("1")
			})
		}, "no room: nvidia.com/gpu"},
		"the limit on pods": {func(w *world) { w.app("db", "a"); w.app("many", strings.Repeat("bc", 110)) }, "no room: room for pods"},

		"a host port in use": {func(w *world) {
			w.app("db", "a", hostPort(53, "TCP", ""))
			w.app("dns", "bc", hostPort(53, "TCP", "10.0.0.1"))
		}, "no room: host ports"},
		"of another protocol": {func(w *world) { w.app("db", "a", hostPort(53, "TCP", "")); w.app("dns", "bc", hostPort(53, "UDP", "")) }, ""},
		"on another address": {func(w *world) {
			w.app("db", "a", hostPort(53, "TCP", "::1"))
			w.app("dns", "bc", hostPort(53, "TCP", "10.0.0.1"))
		}, ""},

		"its anti-affinity": {func(w *world) { w.app("db", "a", apartFrom("web", host)); w.app("web", "bc") }, "no room: its pod anti-affinity"},
		"its anti-affinity by zone": {func(w *world) {
			w.app("db", "a", apartFrom("web", zone))
			w.app("web", "b")
			w.nodes[2].Labels[zone] = "b"
		}, "no room: its pod anti-affinity"},
		"it does not repel itself": {func(w *world) {
			w.app("db", "a", apartFrom("db", zone))
			w.nodes[1].Labels[zone], w.nodes = "a", w.nodes[:2]
		}, ""},
		"another namespace's pods": {func(w *world) {
			w.app("db", "a", apartFrom("web", host))
			w.app("web", "bc", func(pod *corev1.Pod) { pod.Namespace = "other" })
		}, ""},
		"another's anti-affinity":  {func(w *world) { w.app("db", "a"); w.app("web", "bc", apartFrom("db", host)) }, "no room: whose anti-affinity"},
		"a successor's counts too": {func(w *world) { w.app("db", "a"); w.app("mq", "a", apartFrom("db", host)); w.nodes = w.nodes[:2] }, "no room: mq-0"},
		"its affinity is met":      {func(w *world) { w.app("db", "a", beside("web", host)); w.app("web", "bc") }, ""},
		"its affinity is not": {func(w *world) {
			w.app("db", "a", beside("agent", host))
			w.app("agent", "a", ownedBy("apps/v1", "DaemonSet"))
		}, "no room: its pod affinity"},
		"it follows another":         {func(w *world) { w.app("db", "a", cpu(1)); w.app("mq", "a", beside("db", host)) }, ""},
		"the first of its own group": {func(w *world) { w.app("db", "a", beside("db", zone)) }, ""},

		"an operator's only pod":      {func(w *world) { w.app("db", "a", pinned, operated) }, "no room: db-0"},
		"an owner that is not read":   {func(w *world) { w.app("db", "a", pinned); w.blind = true }, "no room: db-0"},
		"an owner that is gone":       {func(w *world) { w.add("db", 0, "a", pinned) }, ""},
		"downtime is accepted":        {func(w *world) { w.app("db", "a", pinned); w.Downtime = true }, ""},
		"but never for our own pod":   {func(w *world) { w.app("db", "a", pinned); w.Downtime = true; w.ours("db-0") }, "no room: db-0"},
		"ours, whatever its owner is": {func(w *world) { w.add("db", 0, "a", pinned); w.ours("db-0") }, "no room: db-0"},
	}.run(t)
}

func TestTheLastReadyReplicaIsKept(t *testing.T) {
	const last = "blocked: pod ns/web-0 is the last ready replica of "
	forecasts{
		"a sibling is ready elsewhere": {func(w *world) { w.app("web", "ab", pinned) }, ""},
		"it is not ready":              {func(w *world) { w.app("web", "ab"); unready(w.pod("web-1")) }, last + "StatefulSet ns/web"},
		"it is leaving":                {func(w *world) { w.app("web", "ab"); leaving(w.pod("web-1")) }, last},
		"it does not exist":            {func(w *world) { w.app("web", "ab"); w.remove("web-1") }, last},
		"its node is down":             {func(w *world) { w.app("web", "ab"); w.down = []string{"b"} }, last},
		"its node is being restarted":  {func(w *world) { w.app("web", "ab"); w.Others = []record.Restart{{Node: "b"}} }, last},
		"an operator's":                {func(w *world) { w.app("web", "ab", operated); unready(w.pod("web-1")) }, last + "Cluster.postgresql.cnpg.io ns/web"},
		"an owner that is not read":    {func(w *world) { w.app("web", "ab"); unready(w.pod("web-1")); w.blind = true }, last},
		"none is ready anyway":         {func(w *world) { w.app("web", "ab", unready, pinned) }, ""},
		"downtime is accepted":         {func(w *world) { w.app("web", "ab"); unready(w.pod("web-1")); w.Downtime = true }, ""},
		"but never for our own pod":    {func(w *world) { w.app("web", "ab"); unready(w.pod("web-1")); w.Downtime = true; w.ours("web-0") }, last},
		"a rollout whose new pod fails": {func(w *world) {
			w.app("web", "a", revision("old"))
			w.app("web", "b", revision("new"), unready)
		}, last + "Deployment ns/web"},
		"a rollout whose new pod is ready": {func(w *world) { w.app("web", "a", revision("old"), pinned); w.app("web", "b", revision("new")) }, ""},

		"all are here, and one fits":  {func(w *world) { w.app("web", "aaa", cpu(1)); w.fill(0, 1) }, ""},
		"all are here, and none fits": {func(w *world) { w.app("web", "aa", pinned) }, "no room: web-0"},
		"only the second fits":        {func(w *world) { w.app("web", "aa"); pinned(w.pod("web-0")) }, ""},
	}.run(t)
}

func TestBudgetsAndTheSuccessorsThatTheyWaitFor(t *testing.T) {
	// Each case makes the drain wait for a successor in another zone.
	spread := func(nodes string, edits ...func(*corev1.TopologySpreadConstraint)) func(*world) {
		return func(w *world) { w.app("web", nodes, spreadOver(zone, edits...)); w.budget("web", 1) }
	}
	const breaks = "no room: would break its spread over " + zone
	forecasts{
		"it allows all at once":   {func(w *world) { w.app("web", "aab", pinned); w.budget("web", 2) }, ""},
		"one successor is needed": {func(w *world) { w.app("web", "aab", pinned); w.budget("web", 1) }, "no room: web-0"},
		"and only one":            {func(w *world) { w.app("web", "aab", cpu(1)); w.budget("web", 1); w.fill(1, 1) }, ""},
		"two are needed":          {func(w *world) { w.app("web", "aaab", cpu(1)); w.budget("web", 1); w.fill(1, 1) }, "no room: web-1"},
		"downtime lifts that":     {func(w *world) { w.app("web", "aab", pinned); w.budget("web", 1); w.Downtime = true }, ""},
		"but not the budget":      {func(w *world) { w.app("web", "ab"); w.budget("web", 0); w.Downtime = true }, "blocked: allows no disruption"},
		"tight-budgets does":      {func(w *world) { w.app("web", "ab", pinned); w.budget("web", 0); w.TightBudgets = true }, ""},
		"two budgets":             {func(w *world) { w.app("web", "ab"); w.budget("web", 1); w.budget("web", 1); w.TightBudgets = true }, "blocked: two disruption budgets"},
		"an unready pod may go":   {func(w *world) { w.app("web", "ab"); unready(w.pod("web-0")); w.budget("web", 0).evictsUnready = true }, ""},
		"or may not":              {func(w *world) { w.app("web", "ab", unready); w.budget("web", 0) }, "blocked: allows no disruption"},

		"CoreDNS, one to a zone, needs no room": {spread("abc"), ""},
		"a zone is short of one":                {spread("aabbc"), ""},
		"the drained zone still counts":         {spread("aabbcc"), breaks},
		"a wider skew":                          {spread("aabbcc", func(c *corev1.TopologySpreadConstraint) { c.MaxSkew = 2 }), ""},
		"a soft spread":                         {spread("aabbcc", func(c *corev1.TopologySpreadConstraint) { c.WhenUnsatisfiable = corev1.ScheduleAnyway }), ""},
		"taints are honoured":                   {spread("aabbcc", func(c *corev1.TopologySpreadConstraint) { c.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor) }), ""},
		"too few domains":                       {spread("aabbc", func(c *corev1.TopologySpreadConstraint) { c.MinDomains = new(int32(4)) }), breaks},
		"only its revision counts": {func(w *world) {
			spread("aabbcc", func(c *corev1.TopologySpreadConstraint) { c.MatchLabelKeys = []string{"revision"} })(w)
			w.pod("web-0").Labels["revision"] = "2"
		}, ""},
		"a zone that it does not select does not": {func(w *world) {
			w.app("web", "aab", spreadOver(zone), func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"system": "true"} })
			w.nodes[0].Labels["system"], w.nodes[1].Labels["system"] = "true", "true"
			w.budget("web", 1)
		}, ""},
	}.run(t)
}

func TestPodsThatTolerateOurMarks(t *testing.T) {
	forecasts{
		"one that fits is evicted":    {func(w *world) { w.app("calico", "a", tolerant) }, ""},
		"a single replica stays":      {func(w *world) { w.app("calico", "a", tolerant, pinned) }, "stays: ns/calico-0 (a single replica)"},
		"Typha stays":                 {func(w *world) { w.app("typha", "abc", tolerant, hostPort(5473, "TCP", "")); w.budget("typha", 1) }, "stays: ns/typha-0"},
		"unless its budget forbids":   {func(w *world) { w.app("typha", "ab", tolerant, pinned); w.budget("typha", 0) }, "blocked: allows no disruption"},
		"two stay, and one may":       {func(w *world) { w.app("typha", "aab", tolerant, pinned); w.budget("typha", 1) }, "blocked: would stay through the stop with others"},
		"or it is the last ready":     {func(w *world) { w.app("typha", "ab", tolerant, pinned); unready(w.pod("typha-1")) }, "blocked: last ready"},
		"or all its replicas would":   {func(w *world) { w.app("typha", "aa", tolerant, pinned) }, "no room: typha-0"},
		"our own pod never stays":     {func(w *world) { w.app("us", "ab", tolerant, pinned); w.ours("us-0") }, "no room: us-0"},
		"one that must move is first": {func(w *world) { w.app("calico", "a", tolerant, cpu(2)); w.app("db", "a", cpu(1)); w.fill(2, 0) }, "stays: calico-0"},
	}.run(t)
}

func TestPodsThatRunOnceBlock(t *testing.T) {
	restarts := func(policy corev1.RestartPolicy, edits ...edit) func(*world) {
		return func(w *world) {
			w.app("task", "a", append([]edit{ownedBy("tekton.dev/v1", "TaskRun"), func(pod *corev1.Pod) { pod.Spec.RestartPolicy = policy }}, edits...)...)
			w.Downtime = true
		}
	}
	forecasts{
		"Never":     {restarts("Never"), "blocked: pod ns/task-0 runs once (restartPolicy: Never)"},
		"OnFailure": {restarts("OnFailure"), "blocked: runs once"},
		"Always":    {restarts("Always"), ""},
		"ended":     {restarts("Never", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }), ""},
	}.run(t)
}

func TestDrainsThatWouldCompete(t *testing.T) {
	// The restart under way is that of node b, with the progress that its own forecast gave.
	after := func(build func(*world)) func(*world) {
		return func(w *world) {
			build(w)
			other := w.Drain
			other.Node = "b"
			w.Others = []record.Restart{{Node: "b", Drain: other.Forecast(w).Progress}}
		}
	}
	forecasts{
		"a budget of one":               {after(func(w *world) { w.app("web", "abc"); w.budget("web", 1) }), "rival: node b needs the disruption budget ns/web"},
		"a budget of two":               {after(func(w *world) { w.app("web", "abc"); w.budget("web", 2) }), ""},
		"a budget that b has no pod of": {after(func(w *world) { w.app("web", "aac"); w.budget("web", 1) }), ""},
		"the last ready replica":        {after(func(w *world) { w.app("web", "ab") }), "rival: replicas of StatefulSet ns/web"},
		"the last two":                  {after(func(w *world) { w.app("web", "aab") }), "rival: replicas of StatefulSet ns/web"},
		"a third stays ready":           {after(func(w *world) { w.app("web", "abc") }), ""},
		"the room that b counts on":     {after(func(w *world) { w.app("db", "b") }), "rival: needs the room"},
		"until b is drained":            {func(w *world) { after(func(w *world) { w.app("db", "b") })(w); w.Others[0].StopAt = time.Unix(1, 0) }, ""},
	}.run(t)
}

func TestRecovering(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world)
		want   string
	}{
		"the successor is ready":    {func(w *world) { w.replace("web-0", "c") }, ""},
		"it is starting":            {func(w *world) { w.replace("web-0", "c", unready) }, "StatefulSet ns/web"},
		"it does not exist yet":     {func(w *world) { w.remove("web-0") }, "StatefulSet ns/web"},
		"an operator's is starting": {func(w *world) { w.replace("db-0", "c", unready) }, "Cluster.postgresql.cnpg.io ns/db"},
		"an operator made none":     {func(w *world) { w.remove("db-0") }, ""},
		"it was scaled down":        {func(w *world) { w.remove("web-0"); w.replicas["ns/StatefulSet/web"] = 1 }, ""},
		"one was not ready before":  {func(w *world) { w.replace("broken-0", "c") }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.app("web", "ab")
			w.app("db", "a", operated)
			w.app("broken", "a", unready)
			before := w.Forecast(w).Progress.Workloads
			c.change(w)
			var got string
			for workload := range Recovering(w, before) {
				got += workload.String()
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
