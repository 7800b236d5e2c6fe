package azure

import (
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/azuresim"
)

const (
	ovfPath       = "var/lib/waagent/ovf-env.xml"
	inertConfig   = "#cloud-config\n{}\n"
	confirmedLine = "userdata-scrubber: wiped"
)

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func (f *fixture) path(name string) string { return filepath.Join(f.GuestRoot(vmName), name) }

func (f *fixture) put(name, content string) {
	f.t.Helper()
	f.must(os.MkdirAll(filepath.Dir(f.path(name)), 0o700))
	f.must(os.WriteFile(f.path(name), []byte(content), 0o600))
}

// files returns the content of every file in the guest.
func (f *fixture) files() map[string]string {
	f.t.Helper()
	files, root := map[string]string{}, os.DirFS(f.path("."))
	f.must(fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(root, path)
		files[path] = string(content)
		return err
	}))
	return files
}

func (f *fixture) copies() []string { return f.GuestCopies(vmName, []byte(canary)) }

func TestWipeRemovesEveryCopyAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	f := newFixture(t, azuresim.Options{})
	f.put("var/lib/waagent/logcollector/logs.zip", payload)
	f.put("var/lib/cloud/instances/an earlier one/user-data.txt", payload)
	f.put("run/cloud-init/instance-data.json", `{"userData": "`+encode(payload)+`", "zone": "1"}`)
	if found := f.copies(); len(found) != 10 {
		t.Fatalf("the guest begins with copies in %q", found)
	}
	f.must(f.wipe())
	if found := f.copies(); len(found) > 0 {
		t.Errorf("copies remain in %q", found)
	}
	first := f.files()
	if got := strings.TrimSpace(first["run/cloud-init/instance-data.json"]); got != `{"userData": "", "zone": "1"}` {
		t.Errorf("instance-data.json is %s", got)
	}
	for _, kept := range []string{"var/lib/waagent/provisioned", "var/lib/cloud/data/instance-id", "var/lib/cloud/instance/sem/config_scripts_user", "var/lib/cloud/instance/boot-finished"} {
		_, err := os.Stat(f.path(kept))
		f.must(err)
	}
	info, err := os.Stat(f.path(ovfPath))
	f.must(err)
	if info.Mode() != 0o600 {
		t.Errorf("ovf-env.xml has the mode %s", info.Mode())
	}

	f.must(f.wipe())
	if !maps.Equal(first, f.files()) {
		t.Error("a second wipe changed the guest")
	}
}

func TestWipeRemovesFlatcarsCopies(t *testing.T) {
	t.Parallel()
	f := newFixture(t, azuresim.Options{})
	f.must(os.RemoveAll(f.path("var/lib/cloud")))
	f.must(os.RemoveAll(f.path("run/cloud-init")))
	for _, name := range []string{"var/lib/waagent/CustomData", "var/lib/coreos-cloudinit/scripts/1234", "run/ignition.json"} {
		f.put(name, payload)
	}
	f.must(f.wipe())
	if found := f.copies(); len(found) > 0 {
		t.Errorf("copies remain in %q", found)
	}
	// Without this file the agent would provision again, and coreos-cloudinit would wait for it.
	_, err := os.Stat(f.path("var/lib/waagent/provisioned"))
	f.must(err)
}

func TestWipeChangesOnlyTheContentOfCustomData(t *testing.T) {
	t.Parallel()
	secret, inert := encode(payload), encode(inertConfig)
	for name, test := range map[string]struct{ element, want string }{
		"no prefix":       {"<CustomData>" + secret + "</CustomData>", "<CustomData>" + inert + "</CustomData>"},
		"wrapped in CRLF": {"<wa:CustomData>\r\n" + secret[:9] + "\r\n" + secret[9:] + "\r\n</wa:CustomData\r\n>", "<wa:CustomData>" + inert + "</wa:CustomData\r\n>"},
		"attribute":       {`<CustomData xmlns="http://a/b">` + secret + "</CustomData>", `<CustomData xmlns="http://a/b">` + inert + "</CustomData>"},
		"CDATA":           {"<CustomData><![CDATA[" + secret + "]]></CustomData>", "<CustomData>" + inert + "</CustomData>"},
		"largest":         {"<CustomData>" + strings.Repeat("A", 87384) + "</CustomData>", "<CustomData>" + inert + "</CustomData>"},
		"twice":           {strings.Repeat("<CustomData>"+secret+"</CustomData>", 2), strings.Repeat("<CustomData>"+inert+"</CustomData>", 2)},
		"empty":           {"<CustomData></CustomData>", "<CustomData></CustomData>"},
		"self-closing":    {"<ns1:CustomData />", "<ns1:CustomData />"},
		"absent":          {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const before, after = "\ufeff<?xml version=\"1.0\"?>\r\n<Environment>\n\n<UserName>100%s \\n é</UserName>", "<HostName>n</HostName></Environment>\n"
			f := newFixture(t, azuresim.Options{})
			f.put(ovfPath, before+test.element+after)
			f.must(f.wipe())
			if got := f.files()[ovfPath]; got != before+test.want+after {
				t.Errorf("got %.300q", got)
			}
		})
	}
}

func TestAGuestThatIsNotAsExpectedIsLeftAlone(t *testing.T) {
	t.Parallel()
	remove := func(name string) func(*fixture) { return func(f *fixture) { f.must(os.RemoveAll(f.path(name))) } }
	link := func(name string) func(*fixture) {
		return func(f *fixture) {
			f.must(os.Rename(f.path(name), f.path("moved")))
			f.must(os.Symlink(f.path("moved"), f.path(name)))
		}
	}
	for _, test := range []struct {
		name    string
		arrange func(*fixture)
		kind    cloud.Kind
		text    string
	}{
		{"cloud-init still running", remove("run/cloud-init/result.json"), cloud.Conflict, "still running"},
		{"agent's files elsewhere", remove(ovfPath), cloud.Refused, "by default"},
		{"cloud-init's files elsewhere", remove("var/lib/cloud"), cloud.Refused, "by default"},
		{"all files elsewhere", func(f *fixture) {
			for _, name := range []string{"var/lib/waagent", "var/lib/cloud", "run/cloud-init"} {
				remove(name)(f)
			}
		}, cloud.Refused, "by default"},
		{"copy behind a link", link("var/lib/waagent/CustomData"), cloud.Refused, "by default"},
		{"provisioning file behind a link", link(ovfPath), cloud.Refused, "by default"},
		{"element never closed", func(f *fixture) { f.put(ovfPath, "<Environment><CustomData>"+encode(payload)+"</Environment>") }, cloud.Refused, "redacted safely"},
		{"UTF-16", func(f *fixture) {
			f.put(ovfPath, "\xff\xfe"+strings.Join(strings.Split(f.files()[ovfPath], ""), "\x00")+"\x00")
		}, cloud.Refused, "redacted safely"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, azuresim.Options{})
			test.arrange(f)
			before := f.files()
			wantError(t, f.wipe(), test.kind, test.text)
			if !maps.Equal(before, f.files()) {
				t.Error("the guest was changed")
			}
		})
	}
}

// The simulator gives the script this process's PATH, where a tool can be made to fail or to lie.
func TestTheScriptChecksItsOwnWork(t *testing.T) {
	for _, test := range []struct{ name, tool, body, text string }{
		{"rm does nothing", "rm", "exit 0", "could not remove"},
		{"mv does nothing", "mv", "exit 0", "could not remove"},
		{"the disk fills up unnoticed", "awk", "printf '<Environment><Prov'", "redacted safely"},
		{"the script dies", "sync", "exit 1", "did not confirm"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t, azuresim.Options{})
			original, tools := f.files()[ovfPath], t.TempDir()
			f.must(os.WriteFile(filepath.Join(tools, test.tool), []byte("#!/bin/sh\n"+test.body+"\n"), 0o700))
			t.Setenv("PATH", tools+string(os.PathListSeparator)+os.Getenv("PATH"))
			wantError(t, f.wipe(), cloud.Refused, test.text)
			if got := f.files()[ovfPath]; got != original && got != strings.Replace(original, encode(payload), encode(inertConfig), 1) {
				t.Errorf("ovf-env.xml is neither the old nor the new one: %q", got)
			}

			f.must(os.RemoveAll(tools))
			f.must(f.wipe())
			if found := f.copies(); len(found) > 0 {
				t.Errorf("after a second try, copies remain in %q", found)
			}
		})
	}
}

func TestOnlyTheScriptsLastLineConfirmsAWipe(t *testing.T) {
	t.Parallel()
	for name, message := range map[string]string{
		"no output":              "",
		"Azure's sample script":  "Enable succeeded: \n[stdout]\nThis is a sample script\n\n[stderr]\n",
		"more output afterwards": "Enable succeeded: \n[stdout]\n" + confirmedLine + "\n" + canary + "\n[stderr]\n",
		"script echoed":          "Enable succeeded: \n[stdout]\necho " + confirmedLine + "\n[stderr]\n",
		"on stderr":              "Enable succeeded: \n[stdout]\n\n[stderr]\n" + confirmedLine + "\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, azuresim.Options{})
			quoted, err := json.Marshal(message)
			f.must(err)
			f.answer("/operations/", http.StatusOK, `{"status":"Succeeded","properties":{"output":{"value":[{"message":`+string(quoted)+`}]}}}`)
			wantError(t, f.wipe(), cloud.Refused, "did not confirm")
		})
	}
	t.Run("no operation to follow", func(t *testing.T) {
		f := newFixture(t, azuresim.Options{})
		f.tamper = func(reply *http.Response) { reply.Header.Del("Azure-AsyncOperation") }
		wantError(t, f.wipe(), cloud.Refused, "did not confirm")
	})
}

func TestAgentReady(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*azuresim.Settings)
		want   bool
	}{
		"reporting":            {func(*azuresim.Settings) {}, true},
		"silent":               {func(s *azuresim.Settings) { s.Agent = azuresim.AgentSilent }, false},
		"absent":               {func(s *azuresim.Settings) { s.Agent = azuresim.AgentAbsent }, false},
		"extensions forbidden": {func(s *azuresim.Settings) { s.ForbidExtensions = true }, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, azuresim.Options{})
			f.Change(vmName, test.change)
			if got, err := f.read().AgentReady(t.Context()); err != nil || got != test.want {
				t.Errorf("got %v, %v", got, err)
			}
		})
	}
}

func TestAWipeThatAzureRefusesSaysWhy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, azuresim.Options{})
	restore := f.Deny(azuresim.ActionRunCommand)
	wantError(t, f.wipe(), cloud.Forbidden, azuresim.ActionRunCommand)
	restore()

	f.Change(vmName, func(s *azuresim.Settings) { s.Agent = azuresim.AgentSilent })
	wantError(t, f.wipe(), cloud.Refused, "VMAgentStatusCommunicationError")

	f.HoldCommands(vmName)
	found := f.read()
	_, err := found.Wipe(t.Context())
	f.must(err)
	_, err = found.Wipe(t.Context())
	wantError(t, err, cloud.Conflict, "busy")
}
