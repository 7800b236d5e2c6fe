package policy

import (
	"strings"
	"testing"
	"time"
)

func TestMinAge(t *testing.T) {
	if got := Resolve().MinAge.String(); got != "24h" {
		t.Errorf("the default is %s", got)
	}
	for value, want := range map[string]time.Duration{
		"0": 0, "0d": 0, "90m": 90 * time.Minute, "24h": day, "7d": 7 * day, "1d12h": 36 * time.Hour, " 1D 12H\r\n": 36 * time.Hour, "1.5d": 36 * time.Hour,
	} {
		if p := Resolve(layer(FromPool, "min-age", value)); p.Err != nil || p.MinAge != Age(want) {
			t.Errorf("%q gave %s and %v, want %s", value, p.MinAge, p.Err, want)
		}
	}
	for _, value := range []string{"", "7", "d", "-1h", "-1d", "1d-1h", "1w", "7days", "12h1d", "1d1d", "1 2h", "3651d", "2000000d", "1d2562047h"} {
		if p := Resolve(layer(FromPool, "min-age", value)); p.Err == nil || !strings.HasPrefix(p.Err.Error(), "min-age (pool): ") {
			t.Errorf("%q gave %s and %v, want an error that names the setting", value, p.MinAge, p.Err)
		}
	}
}

func TestEachRiskIsAcceptedByItself(t *testing.T) {
	risks := []Risk{LocalDisks, NoReplacement, Downtime, TightBudgets}
	for _, accepted := range risks {
		p := Resolve(layer(FromPool, "accept-risks", strings.ToUpper(string(accepted))))
		for _, risk := range risks {
			if p.Accepts(risk) != (risk == accepted) {
				t.Errorf("accept-risks: %s gave %v and %v", accepted, p.Risks, p.Err)
			}
		}
	}
}

func FuzzParseAge(f *testing.F) {
	f.Add("1d12h")
	f.Add("90m30.5s")
	f.Add("99999999d")
	f.Fuzz(func(t *testing.T, value string) {
		age, err := parseAge(value)
		if err != nil {
			return
		}
		if again, err := parseAge(age.String()); age < 0 || age > Age(maxAge) || err != nil || again != age {
			t.Errorf("%q gave %s, which reads back as %s and %v", value, age, again, err)
		}
	})
}
