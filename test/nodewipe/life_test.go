package nodewipe

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/internal/wipe"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// archive is the format of Gardener's Ubuntu nodes. Its first line makes MCM choose the key user-data on GCP.
const archive = `#cloud-config-archive
- type: text/cloud-config
  content: |
    bootcmd:
    - 'echo bootcmd >>"$RAN" # ` + sandbox.UserDataMarker + `'
- type: text/x-shellscript
  content: |
    #!/bin/sh
    echo script >>"$RAN" # ` + sandbox.UserDataMarker + "\n"

const perBootPart = `- type: text/x-shellscript-per-boot
  content: |
    #!/bin/sh
    echo per-boot >>"$RAN" # ` + sandbox.UserDataMarker + "\n"

func (g *guest) expectBoot(when string, provisions bool, runs ...string) {
	g.env.T.Helper()
	if provisioned, ran := g.boot(); provisioned != provisions || !slices.Equal(ran, runs) {
		g.env.T.Fatalf("%s: provisioned %t and ran %q, want %t and %q", when, provisioned, ran, provisions, runs)
	}
}

func TestAGuestsWholeLife(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"AWS", "GCP"} {
		t.Run(name, func(t *testing.T) {
			env := newEnv(t)
			cloud := map[string]sim.Cloud{"AWS": env.AWS, "GCP": env.GCP}[name]
			pool := env.Pool(sandbox.PoolSpec{Cloud: cloud, Size: 1, Policy: sandbox.Policy{"mode": "enforce", "min-age": "0"}, UserData: []byte(archive)})
			spareNode(env)
			g := newGuest(env, pool.Machines()[0])
			g.expectBoot("first boot", true, "bootcmd", "script")

			// Without the scrub, a wipe lasts only until the next boot.
			_, message, err := sandbox.RunInitContainer(t.Context(), g.Disk(), daemonSet(env).Spec.Template.Spec)
			env.Must(err)
			if wipe.ParseVerdict(message) != wipe.Wiped || len(g.Copies()) > 0 {
				t.Fatalf("the verdict is %q, and copies are in %q", message, g.Copies())
			}
			if data, err := os.ReadFile(filepath.Join(g.Disk(), "run/cloud-init/instance-data.json")); !json.Valid(data) {
				t.Errorf("instance-data.json was harmed: %v", err)
			}
			g.expectBoot("boot before the scrub", false, "bootcmd")

			run(env)
			env.WaitFor(g.Machine, record.Scrubbed, record.Blanked)
			if name == "AWS" {
				g.expectBoot("the scrub's restart", false)
			}
			if len(g.Copies()) == 0 {
				t.Fatal("the copies did not come back, or the scrub alone removed them")
			}

			env.Must(pool.SetPolicy(t.Context(), wiping))
			expectWiped(env, g.Machine)
			g.expectBoot("boot after the wipe", false)
			if found := g.Copies(); len(found) > 0 {
				t.Errorf("the boot brought back %q", found)
			}
		})
	}
}

// The restart on AWS makes cloud-init forget which of the scripts were parts of the payload.
func TestAPartThatCannotBeToldFromTheImagesScriptsIsNeverCalledWiped(t *testing.T) {
	env := newEnv(t)
	g := newGuest(env, env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Size: 1, UserData: []byte(archive + perBootPart)}).Machines()[0])
	imageScript, built := filepath.Join(g.Disk(), "var/lib/cloud/scripts/per-boot/image"), time.Now().Add(-time.Hour)
	env.Must(os.MkdirAll(filepath.Dir(imageScript), 0o700))
	env.Must(os.WriteFile(imageScript, []byte("#!/bin/sh\n"), 0o700))
	env.Must(os.Chtimes(imageScript, built, built))
	g.expectBoot("first boot", true, "bootcmd", "per-boot", "script")
	env.AWS.SetUserData(g.Name, "userData", nil)
	g.expectBoot("boot after the scrub", false, "per-boot")

	env.Must(g.Pool.SetPolicy(t.Context(), wiping))
	run(env)
	expectFailed(env, g.Machine, "/var/lib/cloud/scripts")

	found := g.Copies()
	if len(found) != 1 {
		t.Fatalf("copies are in %q, not only in the part", found)
	}
	env.Must(os.Remove(filepath.Join(g.Disk(), found[0])))
	expectWiped(env, g.Machine)
	_, err := os.Stat(imageScript)
	env.Must(err)
}
