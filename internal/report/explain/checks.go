package explain

import (
	"cmp"

	"github.com/userdata-scrubber/userdata-scrubber/internal/plan"
	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

func (e explanation) checks() {
	e.out.Row("CHECK", "RESULT", "WHY")
	for _, check := range plan.Checks(e.Input) {
		switch check.Result {
		case record.Pass:
			e.out.Row(check.Name, "pass", "-")
		case record.Unknown:
			e.out.Row(check.Name, "unknown", cmp.Or(check.Message, "-"))
		case record.Fail:
			e.out.Row(check.Name, "FAIL", string(check.Reason)+": "+check.Message)
		}
	}
}
