package main

import (
	"context"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// lonelyZone has one node, so a pod whose volume is there can go nowhere else.
const lonelyZone = 2

// moveIn gives the shoot Gardener's system pods, and some of a user's.
func (s *shoot) moveIn(ctx context.Context) error {
	slow, aws := sandbox.PodBehavior{StartTime: 2 * time.Second}, s.pools[1].Machines()
	return s.Deploy(ctx, append(sandbox.SystemWorkloads(lonelyZone, 0),
		sandbox.Workload{Name: "web", On: []*sandbox.Machine{aws[0], aws[0]}, MilliCPU: 500, Pods: slow},
		sandbox.Workload{Name: "api", On: aws, MilliCPU: 500, Budget: true},
		sandbox.Workload{Name: "postgres", Kind: sandbox.StatefulSet, VolumeZones: []int{lonelyZone}, MilliCPU: 1000},
	)...)
}

// heldBack reports whether the machine is the one that must end up waiting for room.
func heldBack(m *sandbox.Machine, r *record.Record) bool {
	return m.Pool.Zone == lonelyZone && r.Reason == record.NoRoom
}

// workloads says which machine is held back and why, and what the restarts cost each workload.
func (s *shoot) workloads(ctx context.Context) error {
	for _, m := range s.Machines() {
		r, err := m.Record(ctx)
		if err != nil {
			return err
		}
		if r.State == record.Waiting {
			fmt.Printf("%s is %s/%s:\n  %s\n\n", m.Name, r.State, r.Reason, r.Message)
		}
	}
	rows := "WORKLOAD\tREPLICAS\tEVICTIONS\tWITH NO READY POD\n"
	for _, usage := range s.uptime.Usage() {
		rows += fmt.Sprintf("%s\t%d\t%d\t%.1f s\n", usage.Name, usage.Wanted(), usage.Evictions, usage.Down.Seconds())
	}
	if err := printTable(rows); err != nil {
		return err
	}
	return s.uptime.Err()
}

func printTable(rows string) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if _, err := out.Write([]byte(rows)); err != nil {
		return err
	}
	return out.Flush()
}
