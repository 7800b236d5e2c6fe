package sandbox

import (
	"encoding/base64"
	"fmt"
	"path"
	"regexp"
	"strings"
)

// UserDataMarker is a line of UserData, in plain text, that must show up in no output.
const UserDataMarker = "first-boot-only-7f3a9c"

const agentFolder = "/var/lib/gardener-node-agent/"

var bootstrapToken = regexp.MustCompile(`(?m)^([a-z0-9]{6})\.([a-z0-9]{16})$`)

// UserData returns a provisioning script of the shape and size of Gardener's, with
// MCM's two placeholders. Like those of older machines, it has no run-once guard.
func UserData() []byte {
	var script strings.Builder
	script.WriteString("#!/bin/bash\n# " + UserDataMarker + "\n")
	for _, file := range []struct {
		path, content string
		plain         bool
	}{
		{path: agentFolder + "cluster-ca.crt", content: "-----BEGIN CERTIFICATE-----\n" + strings.Repeat(strings.Repeat("c2FuZGJveCBD", 5)+"QSAg\n", 22) + "-----END CERTIFICATE-----\n"},
		{path: agentFolder + "credentials/bootstrap-token", content: "<<BOOTSTRAP_TOKEN>>", plain: true},
		{path: agentFolder + "machine-name", content: "<<MACHINE_NAME>>", plain: true},
		{path: agentFolder + "config.yaml", content: "kind: NodeAgentConfiguration\napiServer:\n  server: https://api.sandbox.example\n" + strings.Repeat("# as on the day the machine was created\n", 40)},
		{path: agentFolder + "init.sh", content: "#!/bin/bash\n" + strings.Repeat("# install the agent of the day the machine was created\n", 25) + "exec /opt/bin/gardener-node-agent bootstrap\n"},
		{path: "/etc/systemd/system/gardener-node-init.service", content: "[Service]\nType=oneshot\nExecStart=" + agentFolder + "init.sh\n[Install]\nWantedBy=multi-user.target\n"},
	} {
		decode := ""
		if !file.plain {
			decode, file.content = " | base64 -d", base64.StdEncoding.EncodeToString([]byte(file.content))
		}
		fmt.Fprintf(&script, "\nmkdir -p %q\n\ncat << EOF%s > %q\n%s\nEOF\n", path.Dir(file.path), decode, file.path, file.content)
	}
	script.WriteString("\nsystemctl daemon-reload\nsystemctl enable --now gardener-node-init.service\n")
	return []byte(script.String())
}

// GuardedUserData is UserData with the guard of newer machines, which runs it only once. Nothing in it is risky.
func GuardedUserData() []byte {
	const applied = "/var/lib/osc/provision-osc-applied"
	shebang, rest, _ := strings.Cut(string(UserData()), "\n")
	return fmt.Appendf(nil, "%s\nif [ -f %[2]q ]; then\n  exit 0\nfi\n%smkdir -p /var/lib/osc\ntouch %[2]q\n", shebang, applied, rest)
}
