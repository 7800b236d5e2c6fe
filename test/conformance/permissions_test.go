package conformance_test

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
)

var permissionName = regexp.MustCompile(`ec2:[A-Z]\w+|compute\.\w+\.\w+|Microsoft\.Compute/[\w/]+`)

// documented returns the permissions that a cloud's table marks in each column.
func documented(t *testing.T, provider string) map[string][]string {
	t.Helper()
	_, section, _ := strings.Cut(string(must(os.ReadFile("../../docs/permissions.md"))(t)), "\n## "+provider+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var header, listed []string
	columns := map[string][]string{}
	for line := range strings.Lines(section) {
		cells := strings.Split(strings.NewReplacer("`", "", " ", "").Replace(line), "|")
		if !strings.HasPrefix(line, "|") {
			continue
		}
		if header == nil {
			header = cells
		}
		for i, cell := range cells {
			if cell == "yes" {
				columns[header[i]], listed = append(columns[header[i]], cells[1]), append(listed, cells[1])
			}
		}
	}
	for _, name := range permissionName.FindAllString(section, -1) {
		if !slices.Contains(listed, name) {
			t.Errorf("the page mentions %s, which no column needs", name)
		}
	}
	return columns
}

func TestPermissionsPageMatchesTheCalls(t *testing.T) {
	eachCloud(t, func(t *testing.T, provider string) {
		uses := map[string]func(*testing.T, *world){"audit": audit, "dry-run": dryRun, "enforce": enforce}
		if provider == "Azure" {
			uses["wipe"] = wipe
		}
		columns := documented(t, provider)
		if len(columns) != len(uses) {
			t.Errorf("the page has the columns %v", slices.Sorted(maps.Keys(columns)))
		}
		for name, use := range uses {
			w := newWorld(t, provider, "shoot--a")
			if c, isAWS := w.Cloud.(*awssim.Cloud); isAWS { // a VM that needs every look-up
				c.SetReservation("cr-1", awssim.Reservation{State: "active"})
				c.Set(vmName, func(s *awssim.Settings) { s.Type, s.Tenancy, s.Reservation = awssim.BurstableType, "host", "cr-1" })
			}
			use(t, w)
			var used []string
			for _, call := range w.Gate().Calls() {
				if !call.Auth {
					used = append(used, call.Permissions...)
				}
			}
			slices.Sort(used)
			if used, listed := slices.Compact(used), slices.Sorted(slices.Values(columns[name])); !slices.Equal(used, listed) {
				t.Errorf("%s uses\n%v, but the page lists\n%v", name, used, listed)
			}
		}
	})
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func audit(t *testing.T, w *world) {
	w.connect(t).ReadAll(t.Context(), []cloud.Ref{w.ref}, func(_ int, _ cloud.Instance, err error) { succeed(t, err) })
}

func dryRun(t *testing.T, w *world) {
	instance := must(w.connect(t).Read(t.Context(), w.ref))(t)
	succeed(t, instance.Probe(t.Context()))
	if stoppable, ok := instance.(cloud.Stoppable); ok {
		must(stoppable.MoreHazards(t.Context()))(t)
	}
}

func enforce(t *testing.T, w *world) {
	ctx, client, id := t.Context(), w.connect(t), w.ref.ProviderID
	instance := must(client.Read(ctx, w.ref))(t)
	if writer, live := instance.(cloud.LiveWriter); live {
		slot := instance.VM().Slots[0]
		succeed(t, must(writer.Write(ctx, map[cloud.SlotName][]byte{slot.Name: slot.Blank}))(t).Wait(ctx))
		return
	}
	dryRun(t, w)
	power := client.(cloud.Switch)
	succeed(t, power.Stop(ctx, id))
	for must(power.Status(ctx, id))(t).Power != cloud.Stopped {
		cloud.Sleep(ctx, 10*time.Millisecond)
	}
	succeed(t, power.SetUserData(ctx, id, nil))
	must(power.UserData(ctx, id))(t)
	succeed(t, power.Start(ctx, id))
}

func wipe(t *testing.T, w *world) {
	wiper := must(w.connect(t).Read(t.Context(), w.ref))(t).(cloud.GuestWiper)
	must(wiper.AgentReady(t.Context()))(t)
	succeed(t, must(wiper.Wipe(t.Context()))(t).Wait(t.Context()))
}
