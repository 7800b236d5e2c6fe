package restarts

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

var (
	soakRestarts = flag.Int("soak.restarts", 15, "how many restarts the soak goes on for")
	soakPools    = flag.Int("soak.pools", 3, "how many pools on AWS it has")
	soakSeed     = flag.Uint64("soak.seed", 1, "the seed of its choices; the timing is not reproduced")
)

const (
	soakPoolSize = 3
	soakZones    = 3
	soakStep     = 200 * time.Millisecond
)

// soak does one random thing at each step to a cluster that always has machines to restart.
// Its fields belong to the test's goroutine.
type soak struct {
	env     *sandboxtest.Env
	random  *rand.Rand
	warden  *warden
	uptime  *sandbox.Uptime
	pools   []*sandbox.Pool
	process *sandbox.Scrubber
	// machines holds what the soak has done to each, and world what the API servers showed at the start of the step.
	machines map[string]*soakMachine
	world    soakWorld
	// remedies end the faults that last, in the order of their times.
	remedies []soakRemedy

	// apps never hold a machine back for good. The fillers make the nodes nearly full, and may.
	apps, fillers []string
	// oddPool is the one whose MachineDeployment cannot be decoded at present.
	oddPool *sandbox.Pool
	// memoryLostAt is when the ledger was last deleted, or a record spoiled.
	memoryLostAt time.Time

	steps, halts, drawn int
	struck              map[string]int
}

type soakRemedy struct {
	at    time.Time
	apply func()
}

func TestSoak(t *testing.T) {
	s := newSoak(t)
	t.Logf("seed %d", *soakSeed)
	began, progressed := time.Now(), time.Now()
	for stops := 0; stops < *soakRestarts; s.steps++ {
		s.env.Must(s.tend())
		s.refill()
		s.strike()
		time.Sleep(soakStep)
		if now := len(s.warden.figures().outages); now > stops {
			if now/100 > stops/100 {
				t.Logf("%d restarts after %s", now, time.Since(began).Round(time.Second))
			}
			stops, progressed = now, time.Now()
		} else if time.Since(progressed) > sandbox.Patience {
			t.Fatalf("no restart for %s: %v", sandbox.Patience, s.settled())
		}
	}
	// With no new fault, and room for every pod, every machine must get scrubbed, and nothing of ours may be left.
	for _, filler := range s.fillers {
		s.env.Must(s.env.RemoveWorkload(t.Context(), filler))
	}
	s.env.Eventually(func() error {
		if err := s.tend(); err != nil {
			return sandbox.Final(err)
		}
		return s.settled()
	})
	t.Log(s.report(time.Since(began)))
}

func newSoak(t *testing.T) *soak {
	t.Helper()
	env := newEnvWith(t, sandbox.Options{MCM: true, ShutdownTaint: true, MCMFlags: []string{
		"--machine-health-timeout=12s", "--machine-drain-timeout=1s", "--kube-api-qps=200", "--kube-api-burst=400",
	}})
	s := &soak{
		env: env, random: rand.New(rand.NewPCG(*soakSeed, 0)), warden: postWarden(env, *soakPools/2+1), uptime: env.WatchUptime(),
		machines: map[string]*soakMachine{}, struck: map[string]int{},
	}
	// Every node joins without its configuration, so that a write before the end of its bootstrap would show.
	spec := sandbox.PoolSpec{Cloud: env.AWS, Size: soakPoolSize, Policy: enforce, Behavior: sandbox.Behavior{Hold: []sandbox.Step{sandbox.ApplyConfig}}}
	for i := range *soakPools {
		spec.Name, spec.Zone = fmt.Sprintf("aws%d", i), i%soakZones+1
		s.pools = append(s.pools, env.Pool(spec))
	}
	spec.Cloud, spec.Name, spec.Size = env.GCP, "gcp", 1
	s.pools = append(s.pools, env.Pool(spec))
	for _, pool := range s.pools {
		env.Must(pool.WaitRunning(t.Context()))
	}
	s.moveIn()
	return s
}

func (s *soak) addBudget(app string, minAvailable int32) *policyv1.PodDisruptionBudget {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: s.env.Named(app), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}, MinAvailable: new(intstr.FromInt32(minAvailable)),
	}}
	s.env.Must(s.env.Target.Client.Create(s.env.T.Context(), budget))
	return budget
}

// tend does what a Deployment and a patient operator would, and checks the invariants.
func (s *soak) tend() error {
	for len(s.remedies) > 0 && time.Now().After(s.remedies[0].at) {
		remedy := s.remedies[0]
		s.remedies = s.remedies[1:]
		remedy.apply()
	}
	if s.process == nil || s.process.Exited() {
		s.process = s.env.Run(fmt.Sprintf("--max-concurrent-restarts=%d", s.warden.limit), "--restart-timeout=25s", "--drain-timeout=10s", "--balancer-delay=100ms")
	}
	s.cleanUpOddMarks()
	s.look()
	s.hurryMCM()
	s.resumeHalts()
	return s.check()
}

// within schedules a remedy at a random time up to longest from now.
func (s *soak) within(longest time.Duration, apply func()) {
	s.remedies = append(s.remedies, soakRemedy{time.Now().Add(time.Duration(s.random.Int64N(int64(longest)))), apply})
	slices.SortStableFunc(s.remedies, func(a, b soakRemedy) int { return a.at.Compare(b.at) })
}

func soakPick[T any](s *soak, choices ...T) T { return choices[s.random.IntN(len(choices))] }

func (s *soak) report(took time.Duration) string {
	tally := s.warden.figures()
	var text strings.Builder
	line := func(name, format string, args ...any) {
		fmt.Fprintf(&text, "\n%-42s"+format, append([]any{name}, args...)...)
	}
	line("seed", "%d", *soakSeed)
	line("time", "%s", took.Round(time.Second))
	line("steps", "%d", s.steps)
	line("restarts (stopped and running again)", "%d", len(tally.outages))
	line("VMs removed while stopped", "%d", tally.stops-len(tally.outages))
	line("most VMs down at once", "%d of %d allowed", tally.mostDown, s.warden.limit)
	line("time down: median, longest", "%s, %s", tally.outages[len(tally.outages)/2].Round(time.Millisecond), slices.Max(tally.outages).Round(time.Millisecond))
	evictions := 0
	for _, usage := range s.uptime.Usage() {
		evictions += usage.Evictions
	}
	line("workloads, and evictions of their pods", "%d, %d", s.drawn, evictions)
	line("halts resumed", "%d", s.halts)
	line("processes", "%d", len(s.env.Processes()))
	line("machines made, left", "%d, %d", len(s.env.Machines()), len(s.world.machines))
	for _, name := range slices.Sorted(maps.Keys(s.struck)) {
		line("fault: "+name, "%d", s.struck[name])
	}
	return text.String()
}
