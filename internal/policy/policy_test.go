package policy

import (
	"reflect"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

func layer(source Source, pairs ...string) Layer {
	annotations := map[string]string{"example.com/other": "x"}
	for i := 0; i < len(pairs); i += 2 {
		annotations[record.Prefix+pairs[i]] = pairs[i+1]
	}
	return Layer{Source: source, Annotations: annotations}
}

func TestLaterLayerWinsForEachKey(t *testing.T) {
	got := Resolve(
		layer(FromFlag, "mode", "dry-run", "restart", "mistyped", "guest-copies", "wipe"),
		layer(FromClass, "mode", "disabled", "replacement", "class"),
		layer(FromPool, "Mode", " ENFORCE\r\n", "restart", "If-Risky", "accept-risks", "No-Replacement , local-disks,"),
		layer(FromMachine, "replacement", " Keep Me\r\n", "record", "{}"),
	)
	want := Policy{
		Mode: Enforce, Replacement: " Keep Me\r\n", Restart: IfRisky, Risks: []Risk{LocalDisks, NoReplacement}, MinAge: Age(day), GuestCopies: Wipe,
		Sources: map[Key]Source{KeyMode: FromPool, KeyReplacement: FromMachine, KeyRestart: FromPool, KeyAcceptRisks: FromPool, KeyGuestCopies: FromFlag},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestOptInAndMistakes(t *testing.T) {
	for name, c := range map[string]struct {
		pairs   []string
		optedIn bool
		problem string
	}{
		"nothing set":                        {nil, false, ""},
		"settings without a mode":            {[]string{"restart", "never"}, false, ""},
		"dry run":                            {[]string{"mode", "dry-run"}, true, ""},
		"mistyped mode":                      {[]string{"mode", "enforec"}, true, `mode (pool): "enforec" is not one of disabled, dry-run, enforce`},
		"empty mode":                         {[]string{"mode", ""}, true, "mode (pool)"},
		"mistyped key of the mode":           {[]string{"mdoe", "enforce"}, true, `unknown key "mdoe"`},
		"mistyped restart key":               {[]string{"mode", "enforce", "restrat", "never"}, true, `unknown key "restrat"`},
		"mistyped restart value":             {[]string{"mode", "enforce", "restart", "nevr"}, true, `"nevr"`},
		"unknown risk":                       {[]string{"mode", "enforce", "accept-risks", "local-disks,spot"}, true, `"spot"`},
		"one key in two cases":               {[]string{"mode", "enforce", "restart", "never", "Restart", "allow"}, true, "set twice"},
		"a mistake on a disabled pool":       {[]string{"mode", "disabled", "restrat", "never"}, false, "unknown key"},
		"a script under the wrong key hides": {[]string{"mode", "#!/bin/sh\nsecret"}, true, "a text of 16 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			p := Resolve(layer(FromPool, c.pairs...))
			if p.OptedIn() != c.optedIn || (p.Err == nil) != (c.problem == "") || p.Err != nil && !strings.Contains(p.Err.Error(), c.problem) {
				t.Errorf("got opted in %t and error %v, want %t and %q", p.OptedIn(), p.Err, c.optedIn, c.problem)
			}
		})
	}
}

func TestParseDefaults(t *testing.T) {
	got, err := ParseDefaults([]string{" Mode =enforce", record.Prefix + "replacement=a=b,c"})
	if want := (map[string]string{record.Prefix + "mode": "enforce", record.Prefix + "replacement": "a=b,c"}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{"mode", "mode=on", "colour=red", "record={}", "restart-window=night"} {
		if _, err := ParseDefaults([]string{bad}); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzResolve(f *testing.F) {
	f.Add("mode", " Enforce")
	f.Add("accept-risks", "local-disks,,none")
	f.Add("restart", "\xff")
	f.Fuzz(func(t *testing.T, key, value string) {
		p := Resolve(layer(FromPool, key, value))
		if p.Mode == Enforce && (normal(key) != "mode" || normal(value) != "enforce") {
			t.Errorf("%q=%q turned enforce on", key, value)
		}
		if p.Err == nil && p.Restart != Allow && p.Restart != IfRisky && p.Restart != Never {
			t.Errorf("%q=%q gave restart %q", key, value, p.Restart)
		}
	})
}
