package workloads

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

// foresee checks that audit, explain and a dry run each say what holds the machine back. The controller must not be running.
func (s *shoot) foresee(m *sandbox.Machine, reason record.Reason, words ...string) {
	s.T.Helper()
	s.reportsSay(m, reason, words...)
	dryRun := s.run("--dry-run")
	defer dryRun.Kill()
	s.await(func() error {
		r := s.Record(m)
		return says("the dry run", string(r.Reason)+": "+r.Message, append(words, string(reason))...)
	})
	s.expectUntouched()
}

func (s *shoot) reportsSay(m *sandbox.Machine, reason record.Reason, words ...string) {
	s.T.Helper()
	var report struct {
		Machines []struct {
			Machine string
			Enforce record.Outcome
		}
	}
	s.Must(json.Unmarshal([]byte(s.output("audit", "--output=json")), &report))
	var outcome record.Outcome
	for _, row := range report.Machines {
		if row.Machine == m.Name {
			outcome = row.Enforce
		}
	}
	if outcome.State != record.Waiting || outcome.Reason != reason {
		s.T.Errorf("audit foresees %+v, not Waiting/%s", outcome, reason)
	}
	for _, err := range []error{says("audit", outcome.Message, words...), says("explain", s.output("explain", m.Name), append(words, string(reason))...)} {
		if err != nil {
			s.T.Error(err)
		}
	}
}

func (s *shoot) output(args ...string) string {
	s.T.Helper()
	result := s.Exec(args...)
	if result.Code != 0 {
		s.T.Fatalf("%s: %+v", args[0], result)
	}
	return result.Stdout
}

func says(who, text string, words ...string) error {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return fmt.Errorf("%s does not say %q: %s", who, word, text)
		}
	}
	return nil
}
