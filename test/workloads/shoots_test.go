package workloads

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestANodeThatWasAddedForPendingPodsKeepsThem(t *testing.T) {
	s := newShoot(t, 1)
	pool, batch := s.nodes[0].Pool, sandbox.Workload{Name: "batch", Replicas: 2, MilliCPU: 3000}
	s.Must(s.CreateWorkload(s.ctx, batch))
	s.Must(pool.Scale(s.ctx, 2))
	s.await(func() error { return s.WorkloadReady(s.ctx, batch) })
	s.setPools(enforce)
	added := pool.Machines()[1]

	s.foresee(added, record.TooYoung)
	s.run()
	for _, m := range pool.Machines() {
		s.awaitHeld(m, record.TooYoung)
	}
	s.expectUntouched()

	s.setPools(sandbox.Policy{"min-age": "0"})
	s.awaitScrubbed(pool.Machines()...)
}

func TestALivedInShootEndsFullyScrubbed(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{2, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			s := newShoot(t, nodes)
			workloads := slices.Concat(sandbox.SystemWorkloads(nodes, 200*time.Millisecond), sandbox.UserWorkloads(nodes, nodes, time.Second))
			s.deploy(workloads...)
			s.Must(s.AddService(s.ctx, "web", corev1.ServiceTypeLoadBalancer))
			s.setPools(enforce)
			s.run("--default=min-age=0", "--balancer-delay=200ms")

			s.awaitScrubbed(s.nodes...)
			for _, w := range workloads {
				s.await(func() error { return s.WorkloadReady(s.ctx, w) })
			}
			for _, usage := range s.uptime.Usage() {
				if usage.Evictions > nodes*usage.Wanted() {
					t.Errorf("the %d pods of %s were evicted %d times", usage.Wanted(), usage.Name, usage.Evictions)
				}
			}
		})
	}
}
