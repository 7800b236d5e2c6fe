package main

import (
	"context"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// shoot is the demo's cluster: a pool on each cloud, and workloads.
type shoot struct {
	*sandbox.Env
	pools  []*sandbox.Pool
	uptime *sandbox.Uptime
}

// create has MCM make the machines. Their nodes keep a startup taint until bootstrap.
func (s *shoot) create(ctx context.Context, policy sandbox.Policy) error {
	for _, spec := range []sandbox.PoolSpec{
		{Cloud: s.GCP, Size: 2},
		{Cloud: s.AWS, Size: 2},
		{Cloud: s.AWS, Size: 1, Zone: lonelyZone},
		{Cloud: s.Azure, Size: 1},
		{Cloud: s.Azure, Size: 1, Name: "azure-userdata"},
	} {
		spec.Policy, spec.Behavior = policy, sandbox.Behavior{Hold: []sandbox.Step{sandbox.StartComponents}}
		spec.Labels = map[string]string{sandbox.SystemComponentsLabel: "true"}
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

// bootstrap lets the nodes finish, and gives them their workloads.
func (s *shoot) bootstrap(ctx context.Context) error {
	for _, pool := range s.pools {
		pool.Behave(sandbox.Behavior{})
	}
	if err := s.eachPool(func(pool *sandbox.Pool) error { return pool.WaitRunning(ctx) }); err != nil {
		return err
	}
	return s.moveIn(ctx)
}

func (s *shoot) eachPool(do func(*sandbox.Pool) error) error {
	for _, pool := range s.pools {
		if err := do(pool); err != nil {
			return err
		}
	}
	return nil
}
