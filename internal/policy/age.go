package policy

import (
	"fmt"
	"strings"
	"time"
)

const (
	day    = 24 * time.Hour
	maxAge = 3650 * day
)

// Age is a duration that may be written with days.
type Age time.Duration

func parseAge(value string) (Age, error) {
	// Go's durations have no days, so they are read as hours and multiplied.
	days, rest, hasDays := strings.Cut(normal(value), "d")
	if !hasDays {
		days, rest = "0", days
	} else if rest == "" {
		rest = "0"
	}
	hours, daysErr := time.ParseDuration(days + "h")
	remainder, restErr := time.ParseDuration(strings.TrimSpace(rest))
	if daysErr != nil || restErr != nil || strings.Trim(days, "0123456789.") != "" || remainder < 0 {
		return 0, fmt.Errorf("%s is not 0 or a time such as 90m, 24h, 7d or 1d12h", quote(value))
	}
	if hours > maxAge/24 || remainder > maxAge-24*hours {
		return 0, fmt.Errorf("%s is more than %s", quote(value), Age(maxAge))
	}
	return Age(24*hours + remainder), nil
}

// String returns the age as the setting takes it.
func (a Age) String() string {
	d := time.Duration(a)
	if d > day && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
