package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster/view"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/audit/report"
	"github.com/userdata-scrubber/userdata-scrubber/internal/report/terminal"
)

const exitFindings exitStatus = 1

type auditFlags struct {
	audit.Options
	output           string
	findings, failOn []string
	// failing are the findings that make the exit status 1.
	failing        []report.Finding
	failOnFindings bool
}

func auditCommand(shared *sharedFlags) *cobra.Command {
	f := &auditFlags{}
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show what each VM's userdata exposes, and what enforcing would do",
		Long: `Reads the VM of every Machine, opted in or not, and changes nothing. It needs no running controller.

The exit status is 0; or 1 if --fail-on or --fail-on-findings meets a finding; or 2 if something could not be read.`,
		Example: `  # A table, with a summary for each pool.
  userdata-scrubber audit --namespace mcm

  # The machines of a whole seed that would rerun their userdata, as one page.
  userdata-scrubber audit --all-namespaces --finding RerunsAtBoot -o html > audit.html

  # Fail a job while a machine on Azure holds a key.
  userdata-scrubber audit --namespace mcm --provider azure --fail-on PrivateKey,CloudCredential -o json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return f.run(cmd, shared) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", string(report.Table), "`form` of the report: "+strings.Join(report.Names(report.Outputs), ", "))
	flags.BoolP("all-namespaces", "A", false, "cover every namespace of the control cluster, and use no target cluster")
	flags.StringSliceVar(&f.Pools, "pool", nil, "only this pool or MachineDeployment, by `name`; repeatable")
	flags.StringSliceVar(&f.Providers, "provider", nil, "only machines whose class has this provider, by `name`; repeatable")
	flags.StringVarP(&f.Selector, "selector", "l", "", "only Machines whose labels match this `selector`")
	flags.StringSliceVar(&f.findings, "finding", nil, "only machines with this `finding`: "+strings.Join(report.Names(report.Findings), ", ")+"; repeatable")
	flags.StringSliceVar(&f.failOn, "fail-on", nil, "exit with 1 if a listed machine has this `finding`; repeatable")
	flags.BoolVar(&f.failOnFindings, "fail-on-findings", false, "exit with 1 if a listed machine has any finding")
	flags.BoolVar(&f.Thorough, "thorough", false, "also check stop protection on AWS and the guest agent on Azure, with more calls for each VM")
	shared.BindPlan(cmd.Flags())
	for flag, choices := range map[string][]string{
		"output": report.Names(report.Outputs), "finding": report.Names(report.Findings), "fail-on": report.Names(report.Findings),
		"provider": {"AWS", "Azure", "GCP", "OpenStack", "Alicloud"}, "selector": nil,
	} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("pool", shared.completion((*view.Machine).Pool)))
	return cmd
}

func parseFindings(flag string, texts []string) (findings []report.Finding, err error) {
	for _, text := range texts {
		finding, err := report.Parse(text, report.Findings)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		findings = append(findings, finding)
	}
	return findings, nil
}

func (f *auditFlags) parse(cmd *cobra.Command) (output report.Output, err error) {
	if f.Findings, err = parseFindings("--finding", f.findings); err != nil {
		return "", err
	}
	if f.failing, err = parseFindings("--fail-on", f.failOn); err != nil {
		return "", err
	}
	// An unset variable in a pipeline must not switch its check off.
	if cmd.Flags().Changed("fail-on") && len(f.failing) == 0 {
		return "", errors.New("--fail-on names no finding")
	}
	if f.failOnFindings {
		f.failing = report.Findings
	}
	if slices.ContainsFunc(f.Pools, func(pool string) bool { return strings.TrimSpace(pool) == "" }) {
		return "", errors.New("--pool has an empty name")
	}
	if _, err := labels.Parse(f.Selector); err != nil {
		return "", fmt.Errorf("--selector: %w", err)
	}
	if output, err = report.Parse(f.output, report.Outputs); err != nil {
		return "", fmt.Errorf("--output: %w", err)
	}
	return output, nil
}

func (f *auditFlags) run(cmd *cobra.Command, shared *sharedFlags) error {
	output, err := f.parse(cmd)
	if err != nil {
		return err
	}
	source, err := shared.reportSource(cmd)
	if err != nil {
		return err
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		f.Progress = progressBar()
	}
	result, err := audit.Run(cmd.Context(), source, f.Options)
	if err != nil {
		return err
	}
	r := result.Report()
	if err := r.Write(cmd.OutOrStdout(), output); err != nil {
		return fmt.Errorf("write the report: %w", err)
	}
	if output == report.CSV {
		for _, note := range r.Notes {
			cmd.PrintErrln("Note:", terminal.Safe(note))
		}
	}
	switch {
	case len(r.Errors) > 0:
		return errors.New("the audit is incomplete: " + strings.Join(r.Errors, "; "))
	case r.HasAny(f.failing):
		return exitFindings
	}
	return nil
}

// progressBar draws on stderr, and clears its line after the last VM.
func progressBar() func(done, total int) {
	var bar *progressbar.ProgressBar
	return func(done, total int) {
		if bar == nil {
			bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription("Reading VMs"),
				progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetWidth(25),
				progressbar.OptionClearOnFinish(), progressbar.OptionSetRenderBlankState(true))
		}
		_ = bar.Set(done) // a bar that cannot be drawn is no reason to fail
	}
}
