// Package policy turns annotations into the opt-in that applies to a Machine.
package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/pkg/userdata"
)

// Key is a setting's name: its annotation without the prefix.
type Key string

// The settings.
const (
	KeyMode        Key = "mode"
	KeyReplacement Key = "replacement"
	KeyRestart     Key = "restart"
	KeyAcceptRisks Key = "accept-risks"
	KeyWindow      Key = "restart-window"
	KeyMinAge      Key = "min-age"
	KeyGuestCopies Key = "guest-copies"
)

// Keys lists the settings in the order in which they are shown.
var Keys = []Key{KeyMode, KeyReplacement, KeyRestart, KeyAcceptRisks, KeyWindow, KeyMinAge, KeyGuestCopies}

// Mode says whether a machine is opted in.
type Mode string

// The modes.
const (
	Disabled Mode = "disabled"
	DryRun   Mode = "dry-run"
	Enforce  Mode = "enforce"
)

// Restart says when a VM may be stopped.
type Restart string

// The values of restart.
const (
	Allow   Restart = "allow"
	IfRisky Restart = "if-risky"
	Never   Restart = "never"
)

// Risk is a guard that a pool can lift.
type Risk string

// The risks.
const (
	LocalDisks    Risk = "local-disks"
	NoReplacement Risk = "no-replacement"
	Downtime      Risk = "downtime"
	TightBudgets  Risk = "tight-budgets"
)

// GuestCopies says what happens to the copies of userdata on an Azure VM's disk.
type GuestCopies string

// The values of guest-copies.
const (
	Keep GuestCopies = "keep"
	Wipe GuestCopies = "wipe"
)

// Source is the kind of place that a value came from.
type Source string

// The sources, weakest first. BuiltIn is that of a value that no layer sets.
const (
	BuiltIn        Source = ""
	FromFlag       Source = "--default"
	FromClass      Source = "MachineClass"
	FromDeployment Source = "MachineDeployment"
	FromPool       Source = "pool"
	FromMachine    Source = "Machine"
)

// Layer is one place that may hold settings. Annotations without our prefix are ignored.
type Layer struct {
	Source      Source
	Annotations map[string]string
}

// Policy is the effective opt-in.
type Policy struct {
	Mode        Mode
	Replacement string
	// StandsFor is set in a report that knows only the replacement's size and digest. Replacement is then a filler.
	StandsFor string
	Restart   Restart
	Risks     []Risk
	// Window is nil where restarts may happen at any time.
	Window *Window
	// MinAge is how old a machine must be before its pods are evicted for a restart.
	MinAge      Age
	GuestCopies GuestCopies
	// Sources says where each value came from.
	Sources map[Key]Source
	// Err says what is wrong with the settings. Nothing may be done under such a policy.
	Err error
}

// OptedIn reports whether the Machine is ours to look at. Settings with a
// mistake count, so that it gets reported, unless they plainly say disabled.
func (p Policy) OptedIn() bool {
	return p.Mode != Disabled || p.Err != nil && p.Sources[KeyMode] == BuiltIn
}

// Digest names the replacement in a record. It is empty for a blank.
func (p Policy) Digest() string {
	if p.StandsFor != "" || p.Replacement == "" {
		return p.StandsFor
	}
	return userdata.Digest([]byte(p.Replacement))
}

// Accepts reports whether the pool has lifted that guard.
func (p Policy) Accepts(risk Risk) bool { return slices.Contains(p.Risks, risk) }

// Resolve merges layers, of which a later one wins for each key.
func Resolve(layers ...Layer) Policy {
	p := Policy{Mode: Disabled, Restart: Allow, MinAge: Age(day), GuestCopies: Keep, Sources: map[Key]Source{}}
	values := map[Key]string{}
	var problems []string
	for _, layer := range layers {
		for annotation, value := range layer.Annotations {
			name, ours := strings.CutPrefix(normal(annotation), record.Prefix)
			key := Key(name)
			switch {
			case !ours || annotation == record.Annotation:
			case !slices.Contains(Keys, key):
				problems = append(problems, fmt.Sprintf("unknown key %s (%s): the keys are %s", quote(name), layer.Source, list(Keys)))
			case p.Sources[key] == layer.Source && values[key] != value:
				problems = append(problems, fmt.Sprintf("%s (%s) is set twice, in different letter case", key, layer.Source))
			default:
				values[key], p.Sources[key] = value, layer.Source
			}
		}
	}
	for key, value := range values {
		if err := p.set(key, value); err != nil {
			problems = append(problems, fmt.Sprintf("%s (%s): %v", key, p.Sources[key], err))
		}
	}
	if len(problems) > 0 {
		// Sorted, so that the same mistakes always make the same record.
		slices.Sort(problems)
		p.Err = errors.New(strings.Join(problems[:min(len(problems), 3)], "; "))
	}
	return p
}

func (p *Policy) set(key Key, value string) (err error) {
	switch key {
	case KeyMode:
		p.Mode, err = oneOf(value, Disabled, DryRun, Enforce)
	case KeyReplacement:
		p.Replacement = value
	case KeyRestart:
		p.Restart, err = oneOf(value, Allow, IfRisky, Never)
	case KeyAcceptRisks:
		p.Risks, err = parseRisks(value)
	case KeyWindow:
		p.Window, err = ParseWindow(value)
	case KeyMinAge:
		p.MinAge, err = parseAge(value)
	case KeyGuestCopies:
		p.GuestCopies, err = oneOf(value, Keep, Wipe)
	}
	return err
}

func parseRisks(value string) ([]Risk, error) {
	if normal(value) == "none" {
		return nil, nil
	}
	risks := map[Risk]bool{}
	for item := range strings.SplitSeq(value, ",") {
		if normal(item) == "" {
			continue
		}
		risk, err := oneOf(item, LocalDisks, NoReplacement, Downtime, TightBudgets)
		if err != nil {
			return nil, err
		}
		risks[risk] = true
	}
	return slices.Sorted(maps.Keys(risks)), nil
}

// ParseDefaults reads KEY=VALUE pairs, with or without the prefix, into the annotations of a Layer.
func ParseDefaults(pairs []string) (map[string]string, error) {
	annotations := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--default %s is not KEY=VALUE", quote(pair))
		}
		annotations[record.Prefix+strings.TrimPrefix(normal(key), record.Prefix)] = value
	}
	if _, ok := annotations[record.Annotation]; ok {
		return nil, fmt.Errorf("--default cannot set record: the keys are %s", list(Keys))
	}
	return annotations, Resolve(Layer{Source: FromFlag, Annotations: annotations}).Err
}

func oneOf[T ~string](value string, allowed ...T) (T, error) {
	if v := T(normal(value)); slices.Contains(allowed, v) {
		return v, nil
	}
	return "", fmt.Errorf("%s is not one of %s", quote(value), list(allowed))
}

func normal(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

// quote keeps a script that was pasted under the wrong key out of messages.
func quote(s string) string {
	const longest = 40
	if s = strings.TrimSpace(s); len(s) > longest || strings.Contains(s, "\n") {
		return fmt.Sprintf("a text of %d bytes", len(s))
	}
	return fmt.Sprintf("%q", s)
}

func list[T ~string](items []T) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = string(item)
	}
	return strings.Join(names, ", ")
}
