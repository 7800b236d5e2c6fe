package azuresim

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
)

// ovfEnv is ovf-env.xml as cloud-init saves it, with generated prefixes.
const ovfEnv = `<ns0:Environment xmlns:ns0="http://schemas.dmtf.org/ovf/environment/1" xmlns:ns1="http://schemas.microsoft.com/windowsazure">
  <ns1:ProvisioningSection><ns1:Version>1.0</ns1:Version><ns1:LinuxProvisioningConfigurationSet><ns1:ConfigurationSetType>LinuxProvisioningConfiguration</ns1:ConfigurationSetType><ns1:UserName>core</ns1:UserName><ns1:DisableSshPasswordAuthentication>true</ns1:DisableSshPasswordAuthentication><ns1:CustomData>%s</ns1:CustomData><ns1:HostName>node</ns1:HostName></ns1:LinuxProvisioningConfigurationSet></ns1:ProvisioningSection>
  <ns1:PlatformSettingsSection><ns1:Version>1.0</ns1:Version><ns1:PlatformSettings><ns1:ProvisionGuestAgent>true</ns1:ProvisionGuestAgent><ns1:PreprovisionedVm>false</ns1:PreprovisionedVm></ns1:PlatformSettings></ns1:PlatformSettingsSection>
</ns0:Environment>`

// disk is a guest's file system: a temporary directory, made when it is first needed.
type disk struct {
	instanceID string
	customData []byte

	mu        sync.Mutex
	root      string
	discarded bool
}

// GuestRoot returns the directory that stands for a VM's root, for a test to read or
// alter. It is empty if there is no such VM.
func (c *Cloud) GuestRoot(name string) string {
	var d *disk
	if _, ok := c.with(name, func(m *machine) { d = m.disk }); !ok {
		return ""
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.mount()
}

// GuestCopies returns the files on a VM's disk that hold text, raw or in base64, as paths from its root.
func (c *Cloud) GuestCopies(name string, text []byte) []string {
	return Copies(c.GuestRoot(name), text)
}

// Copies is GuestCopies for any directory.
func Copies(dir string, text []byte) []string {
	// How text is encoded depends on its offset. The characters at both ends mix with its neighbours.
	forms := [][]byte{text}
	for offset := range 3 {
		encoded := base64.RawStdEncoding.AppendEncode(nil, append(make([]byte, offset), text...))
		forms = append(forms, encoded[offset*2:len(encoded)-1])
	}
	var found []string
	root := os.DirFS(dir)
	check(fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(root, path)
		unwrapped := bytes.Join(bytes.Fields(content), nil)
		for _, form := range forms {
			if bytes.Contains(content, form) || bytes.Contains(unwrapped, form) {
				found = append(found, path)
				break
			}
		}
		return err
	}))
	return found
}

func (d *disk) mount() string {
	if d.root != "" || d.discarded {
		return d.root
	}
	d.root = must(os.MkdirTemp("", "azuresim-guest-"))
	payload, encoded := string(d.customData), base64.StdEncoding.EncodeToString(d.customData)
	instance := "var/lib/cloud/instances/" + d.instanceID
	for path, content := range map[string]string{
		"var/lib/waagent/ovf-env.xml":               fmt.Sprintf(ovfEnv, encoded),
		"var/lib/waagent/CustomData":                encoded,
		"var/lib/waagent/provisioned":               d.instanceID,
		"var/lib/cloud/data/instance-id":            d.instanceID + "\n",
		instance + "/user-data.txt":                 payload,
		instance + "/user-data.txt.i":               "Content-Type: text/x-shellscript\nContent-Disposition: attachment; filename=\"part-001\"\n\n" + payload,
		instance + "/cloud-config.txt":              "",
		instance + "/obj.pkl":                       "\x80\x04" + payload,
		instance + "/scripts/part-001":              payload,
		instance + "/sem/config_scripts_user":       "1: 1.0\n",
		instance + "/boot-finished":                 "1.0\n",
		"run/cloud-init/status.json":                "{}\n",
		"run/cloud-init/result.json":                "{}\n",
		"run/cloud-init/combined-cloud-config.json": `{"runcmd": [` + strconv.Quote(payload) + "]}\n",
	} {
		path = filepath.Join(d.root, path)
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, []byte(content), 0o600))
	}
	check(os.Symlink(filepath.Join(d.root, instance), filepath.Join(d.root, "var/lib/cloud/instance")))
	return d.root
}

func (d *disk) run(ctx context.Context, script string) (stdout, stderr string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return shell(ctx, d.mount(), script)
}

func (d *disk) discard() {
	d.mu.Lock()
	defer d.mu.Unlock()
	check(os.RemoveAll(d.root))
	d.root, d.discarded = "", true
}

func check(err error) { must(struct{}{}, err) }
