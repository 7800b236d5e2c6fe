package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// show tells the story. Every line that it prints is read from the cluster, a cloud or the binary.
func (s *shoot) show(ctx context.Context) error {
	for i, scene := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"MCM creates the machines, opted in with mode: dry-run and min-age: 0. While they bootstrap, the controller waits", s.waiting},
		{"The nodes have bootstrapped. The dry run says what would happen", s.dryRun},
		{"userdata-scrubber audit, before", s.audit},
		{"A GCP node reboots, before", s.reboot},
		{"The pools switch to mode: enforce. GCP and Azure change live; AWS restarts one node at a time", s.enforce},
		{"One AWS machine is held back, and no workload of several replicas went down", s.workloads},
		{"The same GCP node reboots, after", s.reboot},
		{"guest-copies: wipe on a Garden Linux node on Azure, which has no guest agent. A pod on the node does it", s.wipe},
		{"userdata-scrubber audit, after", s.audit},
	} {
		fmt.Printf("\n== %d. %s\n\n", i+1, scene.title)
		if err := scene.play(ctx); err != nil {
			return err
		}
	}
	fmt.Println("\nDone. `make sandbox` keeps such a cluster up for you to try by hand.")
	return nil
}

func (s *shoot) waiting(ctx context.Context) error {
	if _, err := s.Start(sandbox.Command{Args: []string{"run", "--settle=2s", "--node-wipe", "--restart-poll-interval=250ms"}}); err != nil {
		return err
	}
	if err := s.create(ctx, sandbox.Policy{"mode": "dry-run", "min-age": "0"}); err != nil {
		return err
	}
	return s.table(ctx, record.Waiting)
}

func (s *shoot) dryRun(ctx context.Context) error {
	if err := s.bootstrap(ctx); err != nil {
		return err
	}
	return s.table(ctx, record.WouldScrub, record.Skipped)
}

func (s *shoot) enforce(ctx context.Context) error {
	s.uptime = s.WatchUptime()
	if err := s.eachPool(func(pool *sandbox.Pool) error { return pool.SetPolicy(ctx, sandbox.Policy{"mode": "enforce"}) }); err != nil {
		return err
	}
	if err := s.table(ctx, record.Scrubbed, record.Skipped); err != nil {
		return err
	}
	fmt.Println("\nWhat the clouds were asked to change:")
	for _, cloud := range s.Clouds() {
		for _, call := range cloud.Gate().Calls() {
			if call.Write {
				fmt.Printf("  %s  %-24s %s\n", call.At.Format("15:04:05.0"), call.Op, call.Target)
			}
		}
	}
	return nil
}

// table waits until every machine is in one of the states or held back, and prints the records.
func (s *shoot) table(ctx context.Context, states ...record.State) error {
	rows := "MACHINE\tSTATE\tREASON\tUSERDATA IN THE CLOUD'S API\n"
	for _, m := range s.Machines() {
		var r *record.Record
		if err := sandbox.Until(ctx, func() (err error) {
			if r, err = m.Record(ctx); err == nil && !slices.Contains(states, r.State) && !heldBack(m, r) {
				err = fmt.Errorf("machine %s is %s/%s: %s", m.Name, r.State, r.Reason, r.Message)
			}
			return err
		}); err != nil {
			return err
		}
		size := 0
		for _, value := range m.VM().UserData {
			size += len(value)
		}
		caveat := ""
		if m.Pool.Cloud == s.Azure {
			caveat = " (Azure never shows customData)"
		}
		rows += fmt.Sprintf("%s\t%s\t%s\t%d bytes%s\n", m.Name, r.State, r.Reason, size, caveat)
	}
	return printTable(rows)
}

func (s *shoot) audit(ctx context.Context) error {
	audit, err := s.Start(sandbox.Command{Args: []string{"audit"}})
	if err != nil {
		return err
	}
	state, err := audit.Wait(ctx)
	if err != nil {
		return err
	}
	if fmt.Print(audit.Output()); !state.Success() {
		return fmt.Errorf("audit ended with %s", state)
	}
	return nil
}

func (s *shoot) reboot(ctx context.Context) error {
	m := s.pools[0].Machines()[0]
	s.GCP.Reboot(m.Name)
	vm := m.VM()
	lines := strings.Split(strings.TrimSpace(string(vm.RanAtBoot)), "\n")
	fmt.Printf("%s ran this as root (%d bytes):\n", m.Name, len(vm.RanAtBoot))
	for _, line := range lines {
		// Of a long script, show the commands and leave out what they write.
		if len(lines) < 5 || strings.HasPrefix(line, "#!") || strings.HasPrefix(line, "cat ") || strings.HasPrefix(line, "systemctl ") {
			fmt.Println("  |", line)
		}
	}
	return sandbox.Until(ctx, func() error {
		node, err := m.Node(ctx)
		if err == nil && node.Status.NodeInfo.BootID != vm.BootID {
			err = fmt.Errorf("node %s has not booted", node.Name)
		}
		return err
	})
}
