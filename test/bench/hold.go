package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// doneAfter is how long a foreign command must send no request to count as finished.
const doneAfter = 10 * time.Second

// hold keeps the cluster up, and measures a scenario or a command for each line of standard input.
func (w *world) hold(ctx context.Context) {
	fmt.Fprintf(os.Stderr, `The cluster is up. Prepare it with KUBECONFIG=%s, whose requests are not counted. Then type:
  a scenario     %s
  exec COMMAND   measures a command line until it ends, or sends no request for %s;
                 $KUBECONFIG counts its requests, and $SANDBOX_FLAGS point userdata-scrubber here
  reset          restores the userdata and removes the records
  quit
`, w.env.Control.Kubeconfig, strings.Join(scenarioNames(), ", "), doneAfter)
	lines := make(chan string)
	go func() {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			lines <- strings.TrimSpace(input.Text())
		}
		lines <- "quit"
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case line := <-lines:
			if line == "quit" {
				return
			}
			if err := w.obey(ctx, line); err != nil {
				fmt.Fprintln(os.Stderr, "bench:", err)
			}
		}
	}
}

func (w *world) obey(ctx context.Context, line string) error {
	if command, ok := strings.CutPrefix(line, "exec "); ok {
		return w.play(ctx, scenario{"exec", func(w *world, ctx context.Context) error { return w.exec(ctx, command) }})
	}
	if i := slices.Index(scenarioNames(), line); i >= 0 {
		return w.play(ctx, scenarios[i])
	}
	switch line {
	case "":
		return nil
	case "reset":
		return w.reset(ctx)
	}
	return fmt.Errorf("%q is no scenario, exec, reset or quit", line)
}

func (w *world) exec(ctx context.Context, command string) error {
	// exec and env both replace themselves, so the process that is measured is the command's.
	cmd := exec.Command("sh", "-c", "exec env "+command)
	cmd.Env = []string{
		"KUBECONFIG=" + w.env.ControlProxy.Kubeconfig,
		"SANDBOX_FLAGS=" + strings.Join(slices.Concat(w.env.ClusterFlags(), w.env.CloudFlags()), " "),
	}
	m := w.meter()
	process, err := w.env.StartProcess(cmd)
	if err != nil {
		return err
	}
	m.process, w.state = process, "unknown"
	last, err := m.waitForQuiet(ctx, doneAfter)
	if err != nil {
		return err
	}
	note := "until it ended"
	if !process.Exited() {
		m.took, note = last.Sub(m.began), "until its last request"
	}
	m.print("exec", w.pool.Size, fmt.Sprintf("%s; %d Kubernetes writes", note, countWrites(m.requests())))
	fmt.Fprintf(os.Stderr, "%.2000s\n", process.Tail(3))
	return nil
}
