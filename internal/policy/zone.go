package policy

import (
	"fmt"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // so that a window means the same on every host
)

// zones caches lookups, since each reads the zone database. Keys are in lower case, which bounds it.
var zones sync.Map

// zoneWords are the parts of zone names that are not simply capitalised.
const zoneWords = "UTC UCT GMT GMT0 US CET EET MET WET EST MST HST GB NZ CHAT PRC ROC ROK SU EST5EDT CST6CDT MST7MDT PST8PDT " +
	"ACT LHI NSW IN of es au McMurdo DumontDUrville ComodRivadavia DeNoronha EasterIsland BajaNorte BajaSur"

// loadZone finds an IANA zone in any letter case; the database knows each by one spelling.
func loadZone(name string) (*time.Location, error) {
	if name == "" {
		return time.UTC, nil
	}
	key := strings.ToLower(name)
	if cached, ok := zones.Load(key); ok {
		return cached.(*time.Location), nil
	}
	zone, err := time.LoadLocation(zoneSpelling(key))
	// "Local" would mean one thing in the controller and another in explain.
	if err != nil || key == "local" {
		return nil, fmt.Errorf("%s is not a time zone such as Europe/Berlin or UTC", quote(name))
	}
	zones.Store(key, zone)
	return zone, nil
}

func zoneSpelling(lower string) string {
	var name strings.Builder
	for lower != "" {
		end := strings.IndexAny(lower, "/_-+")
		if end < 0 {
			end = len(lower)
		}
		name.WriteString(wordSpelling(lower[:end]))
		next := min(end+1, len(lower))
		name.WriteString(lower[end:next])
		lower = lower[next:]
	}
	return name.String()
}

func wordSpelling(word string) string {
	for known := range strings.FieldsSeq(zoneWords) {
		if strings.EqualFold(known, word) {
			return known
		}
	}
	first := min(1, len(word))
	return strings.ToUpper(word[:first]) + word[first:]
}
