package main

import (
	"context"
	"errors"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// shoot is the demo's cluster: a pool on each cloud, and a workload.
type shoot struct {
	*sandbox.Env
	pools []*sandbox.Pool
}

// create has MCM make the machines. Their nodes keep a startup taint until bootstrap.
func (s *shoot) create(ctx context.Context, policy sandbox.Policy) error {
	for _, spec := range []sandbox.PoolSpec{
		{Cloud: s.GCP, Size: 2},
		{Cloud: s.AWS, Size: 2},
		{Cloud: s.Azure, Size: 1},
		{Cloud: s.Azure, Size: 1, Name: "azure-userdata"},
	} {
		spec.Policy, spec.Behavior = policy, sandbox.Behavior{Hold: []sandbox.Step{sandbox.StartComponents}}
		pool, err := s.AddPool(ctx, spec)
		if err != nil {
			return err
		}
		s.pools = append(s.pools, pool)
	}
	if err := s.eachPool(func(pool *sandbox.Pool) error { return pool.WaitCreated(ctx) }); err != nil {
		return err
	}
	s.pools[len(s.pools)-1].Expose()
	return nil
}

// bootstrap lets the nodes finish, and gives them pods under a disruption budget.
func (s *shoot) bootstrap(ctx context.Context) error {
	for _, pool := range s.pools {
		pool.Behave(sandbox.Behavior{})
	}
	if err := s.eachPool(func(pool *sandbox.Pool) error { return pool.WaitRunning(ctx) }); err != nil {
		return err
	}
	web := s.NewReplicaSet("web", 6)
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: s.Named("web"),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: web.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(1))},
	}
	return errors.Join(s.Target.Client.Create(ctx, web), s.Target.Client.Create(ctx, budget))
}

func (s *shoot) eachPool(do func(*sandbox.Pool) error) error {
	for _, pool := range s.pools {
		if err := do(pool); err != nil {
			return err
		}
	}
	return nil
}
