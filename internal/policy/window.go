package policy

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	minutesPerDay = 24 * 60
	windowForm    = "[days] HH:MM-HH:MM [zone], as in Mon-Fri 22:00-04:00 Europe/Berlin"
	longestWindow = 200
)

// Window is a weekly time in which restarts may begin. It follows the wall
// clock, so it is an hour shorter or longer on a daylight-saving night.
type Window struct {
	text string
	// days are those on which the window opens.
	days        [7]bool
	open, close int // minutes after midnight
	zone        *time.Location
}

var windowPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([^0-9]*)(\d{1,2}):(\d\d) ?- ?(\d{1,2}):(\d\d)(?: (\S+))?$`)
})

// ParseWindow reads "[days] HH:MM-HH:MM [zone]". It returns nil for no window. The default zone is UTC.
func ParseWindow(text string) (*Window, error) {
	if len(text) > longestWindow {
		return nil, fmt.Errorf("longer than %d bytes", longestWindow)
	}
	// Editors and chat programs turn a hyphen between numbers into an en dash.
	text = strings.ReplaceAll(strings.Join(strings.Fields(text), " "), "–", "-")
	if text == "" || normal(text) == "always" {
		return nil, nil
	}
	parts := windowPattern().FindStringSubmatch(text)
	if parts == nil {
		return nil, fmt.Errorf("%s is not %s", quote(text), windowForm)
	}
	w := &Window{text: text}
	var errs [4]error
	w.days, errs[0] = parseDays(parts[1])
	w.open, errs[1] = parseClock(parts[2], parts[3], minutesPerDay-1)
	w.close, errs[2] = parseClock(parts[4], parts[5], minutesPerDay)
	w.zone, errs[3] = loadZone(parts[6])
	for _, err := range errs {
		if err != nil {
			return nil, err
		}
	}
	if w.open == w.close {
		return nil, errors.New("it opens and closes at the same time: write 00:00-24:00 for a whole day")
	}
	return w, nil
}

func (w *Window) String() string {
	if w == nil {
		return "always"
	}
	return w.text
}

// Contains reports whether the window is open at t.
func (w *Window) Contains(t time.Time) bool {
	if w == nil {
		return true
	}
	t = t.In(w.zone)
	hour, minute, _ := t.Clock()
	now, today := hour*60+minute, t.Weekday()
	if w.open < w.close {
		return w.days[today] && w.open <= now && now < w.close
	}
	return w.days[today] && now >= w.open || w.days[(today+6)%7] && now < w.close
}

// NextOpen returns the first moment from t on at which the window is open, in the window's zone.
func (w *Window) NextOpen(t time.Time) time.Time {
	for !w.Contains(t) {
		// Only the opening time or a change of the clocks can open the window.
		t = t.In(w.zone)
		hour, minute, _ := t.Clock()
		ahead := (w.open-hour*60-minute+minutesPerDay-1)%minutesPerDay + 1
		next := t.Truncate(time.Minute).Add(time.Duration(ahead) * time.Minute)
		if _, change := t.ZoneBounds(); change.After(t) && change.Before(next) {
			next = change
		}
		t = next
	}
	return t
}

func parseClock(hours, minutes string, latest int) (int, error) {
	// The pattern has let only digits through.
	h, _ := strconv.Atoi(hours)
	m, _ := strconv.Atoi(minutes)
	if m > 59 || h*60+m > latest {
		return 0, fmt.Errorf("%s:%s is not a time of day", hours, minutes)
	}
	return h*60 + m, nil
}

func parseDays(text string) (days [7]bool, err error) {
	text = strings.NewReplacer(" - ", "-", " -", "-", "- ", "-", ",", " ").Replace(text)
	ranges := strings.Fields(text)
	if len(ranges) == 0 {
		ranges = []string{"Sun-Sat"}
	}
	for _, span := range ranges {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		day, okFrom := parseDay(from)
		last, okTo := parseDay(to)
		if !okFrom || !okTo {
			return days, fmt.Errorf("%s is not a day such as Sat, or a range such as Mon-Fri", quote(span))
		}
		for days[last] = true; day != last; day = (day + 1) % 7 {
			days[day] = true
		}
	}
	return days, nil
}

func parseDay(text string) (time.Weekday, bool) {
	for day := time.Sunday; day <= time.Saturday; day++ {
		if len(text) >= 3 && strings.HasPrefix(normal(day.String()), normal(text)) {
			return day, true
		}
	}
	return 0, false
}
