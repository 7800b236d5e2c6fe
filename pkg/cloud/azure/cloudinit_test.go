package azure

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

// boot is what cloud-init found at one boot.
type boot struct {
	NewInstance, Provisioned   bool
	CustomData, Hostname, User string
	BootCommands               int
}

// boot runs Debian's cloud-init on the guest, as a library. userData is what the metadata service shows.
func (f *fixture) boot(userData string) boot {
	f.t.Helper()
	library, err := filepath.Abs("../../../.tools/cloud-init/usr/lib/python3/dist-packages")
	f.must(err)
	if _, err := os.Stat(library); err != nil {
		f.t.Fatalf("run hack/cloud-init.sh first: %v", err)
	}
	f.must(os.RemoveAll(f.path("run")))
	var stderr bytes.Buffer
	python := exec.CommandContext(f.t.Context(), "/usr/bin/python3", "-B", "testdata/boot.py", f.path("."), "3f2b8c1e-5d4a-4e6f-8a9b-0c1d2e3f4a5b", encode(userData))
	python.Env, python.Stderr = []string{"PYTHONPATH=" + library}, &stderr
	output, err := python.Output()
	if err != nil {
		f.t.Fatalf("cloud-init: %v\n%s", err, &stderr)
	}
	var result boot
	f.must(json.Unmarshal(output, &result))
	return result
}

func multipart(parts ...[3]string) string {
	var message strings.Builder
	message.WriteString("Content-Type: multipart/mixed; boundary=\"B\"\nMIME-Version: 1.0\n\n")
	for _, part := range parts {
		message.WriteString("--B\nContent-Type: " + part[0] + "\n")
		if part[1] != "" {
			message.WriteString("Content-Disposition: attachment;\n filename=\"" + part[1] + "\"\n")
		}
		message.WriteString("\n" + part[2] + "\n")
	}
	return message.String() + "--B--\n"
}

func TestAfterAWipeCloudInitBootsTheSameInstanceWithoutThePayload(t *testing.T) {
	t.Parallel()
	const (
		config      = "#cloud-config\nbootcmd: [echo " + canary + "]\nruncmd: [echo " + canary + "]\n"
		imageScript = "var/lib/cloud/scripts/per-boot/from-the-image.sh"
	)
	for name, test := range map[string]struct {
		customData, userData string
		bootCommands         int
		// extracted are files that cloud-init must be seen to make, lest the case prove nothing.
		extracted []string
	}{
		"script": {customData: payload, extracted: []string{"obj.pkl", "user-data.txt", "user-data.txt.i", "part-001"}},
		"cloud-config, also in userData": {
			customData: config, userData: config, bootCommands: 1,
			extracted: []string{"cloud-config.txt", "runcmd", "instance-data-sensitive.json"},
		},
		"every kind of part": {
			customData: multipart(
				[3]string{"text/cloud-config", "", config},
				[3]string{"text/cloud-boothook", "hook", payload},
				[3]string{"text/part-handler", "", "#part-handler\n# " + canary + "\ndef list_types(): return []\ndef handle_part(a, b, c, d): pass"},
				[3]string{"text/x-shellscript-per-boot", "../some dir/each (boot)*.sh", payload},
				[3]string{"text/x-shellscript-per-instance", "", payload},
				[3]string{"text/x-shellscript-per-once", "once", payload},
			),
			bootCommands: 1,
			extracted:    []string{"hook", "part-handler-000.py", "each(boot).sh", "part-005", "once"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, azuresim.Options{})
			f.Delete(vmName)
			f.ref = f.create(vmName, test.customData)
			f.must(os.RemoveAll(f.path("var/lib/cloud")))
			f.put(imageScript, "#!/bin/sh\n")

			want := boot{NewInstance: true, Provisioned: true, CustomData: test.customData, Hostname: "node", User: "core", BootCommands: test.bootCommands}
			if got := f.boot(test.userData); got != want {
				t.Fatalf("first boot: got %#v, want %#v", got, want)
			}
			want.NewInstance, want.Provisioned = false, false
			if got := f.boot(test.userData); got != want {
				t.Fatalf("reboot before the wipe: got %#v, want %#v", got, want)
			}
			found := f.copies()
			for _, file := range test.extracted {
				if !slices.ContainsFunc(found, func(path string) bool { return filepath.Base(path) == file }) {
					t.Errorf("cloud-init made no %s among %q", file, found)
				}
			}

			f.must(f.wipe())
			if found := f.copies(); len(found) > 0 {
				t.Errorf("copies remain in %q", found)
			}
			if files := f.files(); files[imageScript] == "" || !json.Valid([]byte(files["run/cloud-init/instance-data.json"])) {
				t.Error("the image's script or instance-data.json was harmed")
			}

			want.CustomData, want.BootCommands = inertConfig, 0
			if got := f.boot(""); got != want {
				t.Errorf("reboot after the wipe: got %#v, want %#v", got, want)
			}
			if found := f.copies(); len(found) > 0 {
				t.Errorf("the reboot brought back %q", found)
			}
		})
	}
}
