package policy

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestWindow(t *testing.T) {
	const night = "Mon-Fri 22:00-04:00 Europe/Berlin"
	// In 2027 Berlin's clocks go forward on 28 March and back on 31 October, both at 01:00 UTC. 4 January is a Monday.
	for name, c := range map[string]struct{ window, now, opens string }{
		"before it opens":                     {night, "01-04 20:59", "01-04 21:00"},
		"as it opens":                         {night, "01-04 21:00", "01-04 21:00"},
		"Friday's night reaches Saturday":     {night, "01-09 02:59", "01-09 02:59"},
		"as it closes before the weekend":     {night, "01-09 03:00", "01-11 21:00"},
		"Monday's small hours are Sunday's":   {night, "01-04 01:00", "01-04 21:00"},
		"UTC without a zone":                  {"9:30-10:00", "01-04 10:00", "01-05 09:30"},
		"a range across the week's end":       {"Fri-Mon 00:00-24:00", "01-05 00:00", "01-08 00:00"},
		"as people type it":                   {" saturday , SUN  22:00 – 04:00 america/new_york\r\n", "01-04 12:00", "01-10 03:00"},
		"a zone with a half hour":             {"01:00-02:00 asia/kolkata", "01-04 12:00", "01-04 19:30"},
		"the short night closes by the clock": {"Sat 22:00-04:00 Europe/Berlin", "03-28 02:00", "04-03 20:00"},
		"an opening in the lost hour":         {"02:30-04:00 Europe/Berlin", "03-27 12:00", "03-28 01:00"},
		"a window inside the lost hour":       {"02:10-02:50 Europe/Berlin", "03-27 12:00", "03-29 00:10"},
		"the long night closes by the clock":  {"Sat 22:00-04:00 Europe/Berlin", "10-31 02:59", "10-31 02:59"},
		"the repeated hour opens again":       {"02:00-02:30 Europe/Berlin", "10-31 00:45", "10-31 01:00"},
		"always":                              {"Always", "01-04 12:00", "01-04 12:00"},
	} {
		t.Run(name, func(t *testing.T) {
			w, err := ParseWindow(c.window)
			if err != nil {
				t.Fatal(err)
			}
			now, err := time.Parse("2006-01-02 15:04", "2027-"+c.now)
			if err != nil {
				t.Fatal(err)
			}
			if got := w.NextOpen(now).UTC().Format("01-02 15:04"); got != c.opens || w.Contains(now) != (c.now == c.opens) {
				t.Errorf("opens %s (open now: %t), want %s", got, w.Contains(now), c.opens)
			}
		})
	}
}

func TestBadWindowNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"night": "HH:MM-HH:MM", "22:00": "HH:MM-HH:MM", "24:00-04:00": "24:00", "22:60-23:00": "22:60", "04:00-04:00": "same time",
		"Mo 22:00-04:00": `"Mo"`, "Mon- 22:00-04:00": "Mon-", "22:00-04:00 Mars/Olympus": "time zone", "22:00-04:00 Local": "time zone",
		"22:00-04:00 ../../etc/passwd": "time zone", strings.Repeat("Mon,", 99): "longer",
	} {
		if _, err := ParseWindow(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want an error with %q", text, err, cause)
		}
	}
}

func TestZonesInAnyCase(t *testing.T) {
	for name := range strings.FieldsSeq("UTC Etc/GMT+5 US/Pacific America/Port-au-Prince Africa/Dar_es_Salaam Europe/Isle_of_Man Antarctica/McMurdo America/Argentina/Buenos_Aires CET") {
		if zone, err := loadZone(strings.ToUpper(name)); err != nil || zone.String() != name {
			t.Errorf("%s: got %v, %v", name, zone, err)
		}
	}
}

func TestNextOpenIsTheFirstOpenMinute(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	zones := []string{"Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"}
	for range 200 {
		text := fmt.Sprintf("%s %d:%02d-%d:59 %s", time.Weekday(random.IntN(7)), random.IntN(5), random.IntN(59), random.IntN(5), zones[random.IntN(len(zones))])
		w, err := ParseWindow(text)
		if err != nil {
			t.Fatal(err)
		}
		_, now := time.Date(2027, time.Month(1+random.IntN(12)), 1, 0, 0, 0, 0, w.zone).ZoneBounds()
		now = cmp.Or(now, time.Unix(1_800_000_000, 0)).Add(-time.Duration(random.IntN(3000)) * time.Minute).Truncate(time.Minute)
		want := now
		for !w.Contains(want) {
			want = want.Add(time.Minute)
		}
		if got := w.NextOpen(now); !got.Equal(want) {
			t.Errorf("%s from %s: got %s, want %s", text, now, got, want)
		}
	}
}

func FuzzParseWindow(f *testing.F) {
	f.Add("Mon-Fri 22:00-04:00 Europe/Berlin", uint32(1_800_000_000))
	f.Add(", 0:00-24:00", uint32(0))
	f.Fuzz(func(t *testing.T, text string, seconds uint32) {
		w, err := ParseWindow(text)
		if err != nil {
			return
		}
		now := time.Unix(1_700_000_000+int64(seconds/4), 0)
		if next := w.NextOpen(now); next.Before(now) || next.Sub(now) > 15*24*time.Hour || !w.Contains(next) {
			t.Errorf("%q from %s opens %s", text, now, next)
		}
	})
}
