package userdata

import "testing"

func TestNeededAtBoot(t *testing.T) {
	valid := multipart("Content-Type: Text/X-VSMP; section=vsmp\n\nmem_topology=2")
	for _, tc := range []struct {
		name, payload string
		want          bool
	}{
		{"a plain script", guarded(provisioning), false},
		{"other MIME", gz(multipart("Content-Type: text/x-shellscript\n\nls")), false},
		{"a script that only names the type", "#!/bin/sh\n# no text/x-vsmp here", false},
		{"valid MIME", crlf(valid), true},
		{"Garden Linux's lax MIME", memoryOne, true},
		{"gzip", gz(valid), true},
		{"gzip cut short", gz(valid)[:len(gz(valid))-4], true},
		{"a wrong boundary", "Content-Type: multipart/mixed; boundary=x\n\n--y text/x-vsmp", true},
		{"a header after a script", "#!/bin/sh\n" + valid, true},
		{"text of no known format", "? text/x-vsmp", true},
		{"nodeadm's part", multipart("Content-Type: application/node.eks.aws\n\n" + eksConfig), true},
		{"nodeadm's part in base64 and gzip", b64(gz(multipart("Content-Type: application/node.eks.aws\n\n" + b64(gz(eksConfig))))), true},
		{"a bare NodeConfig", "---\n" + eksConfig, true},
		{"a NodeConfig under a cloud-config's heading", "#cloud-config\n" + eksConfig, true},
		{"a NodeConfig as JSON in wrapped base64", wrapped(b64(`{"apiVersion":"node.eks.aws/v1alpha1","kind":"NodeConfig"}`), 20), true},
		{"a script that saves a NodeConfig", "#!/bin/sh\ncat <<E >/etc/node.yaml\n" + eksConfig + "E", false},
		{"Talos that saves its configuration", "version: v1alpha1\npersist: true\nmachine: {type: worker}", false},
		{"Talos that does not", "version: v1alpha1\npersist: false\nmachine: {type: worker}", true},
		{"a CoreOS unit that is enabled", coreosUnit("command: start, enable: yes, content: x"), false},
		{"a CoreOS unit of the image's that is restarted", coreosUnit("command: restart"), false},
		{"a CoreOS unit that only the userdata starts", coreosUnit("command: start"), true},
		{"a CoreOS unit of its own that only the userdata restarts", coreosUnit("command: restart") + "\nwrite_files: [{path: /etc/systemd/system/a.service}]", true},
		{"a CoreOS unit under /run", coreosUnit("runtime: true, enable: true"), true},
		{"CoreOS's flannel settings", "#cloud-config\ncoreos: {flannel: {interface: eth0}}", true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := NeededAtBoot([]byte(tc.payload), Guest{OSImage: gardenLinux}) != ""; got != tc.want {
				t.Errorf("got %t", got)
			}
		})
	}
}

func TestNeededAtBootDoesNotScanAScript(t *testing.T) {
	payload := []byte(guarded(provisioning))
	if n := testing.AllocsPerRun(10, func() { NeededAtBoot(payload, Guest{OSImage: gardenLinux}) }); n > 3 {
		t.Errorf("%v allocations", n)
	}
}
