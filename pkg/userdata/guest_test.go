package userdata

import (
	"strings"
	"testing"
)

const (
	gardenLinux = "Garden Linux 1877.4"
	flatcar     = "Flatcar Container Linux by Kinvolk 4230.2.0 (Oklo)"
	googleCOS   = "Container-Optimized OS from Google"

	eksConfig = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"
)

func coreosUnit(fields string) string {
	return "#cloud-config\ncoreos: {units: [{name: a.service, " + fields + "}]}"
}

// verdict is "once", "reruns" or "unknown", with "+needed" if the payload must stay.
func verdict(t *testing.T, payload string, guest Guest) string {
	t.Helper()
	report, word := Inspect([]byte(payload), guest), "once"
	if report.Has(RerunsAtBoot) {
		word = "reruns"
	}
	if report.MayRerun {
		word = "unknown"
	}
	if report.Err != nil || report.Risky() != (word != "once") {
		t.Errorf("%+v: Risky() is %t for %+v", guest, report.Risky(), report)
	}
	if NeededAtBoot([]byte(payload), guest) != "" {
		word += "+needed"
	}
	return word
}

const cloudInitRepeats = "reruns once reruns+needed reruns"

// judged gives the verdicts on Garden Linux, Flatcar, Container-Optimized OS and an unknown image.
var judged = []struct {
	name, payload string
	format        Format
	want          string
}{
	{"comments", "#!/bin/sh\n# removed\n", Shell, "once once once once"},
	{"a blank cloud-config", "#cloud-config\n# removed\n{}\n", CloudConfig, "once once once once"},
	{"an unguarded script", "#!/bin/sh\nls", Shell, "once reruns reruns+needed unknown"},
	{"an unguarded script as a part", gz(multipart("Content-Type: text/x-shellscript\n\n#!/bin/sh\nls")), "gzip+mime", "once reruns reruns+needed unknown"},
	{"a per-boot part", multipart("Content-Type: text/x-shellscript-per-boot\n\n#!/bin/sh\nls"), MIME, "reruns reruns reruns+needed reruns"},
	{"a guarded script", guarded("ls"), Shell, "once once reruns+needed once"},
	{"Ignition", ignitionFile("/f", "data:,x"), Ignition, "once once reruns+needed once"},
	{"written files", "#cloud-config\nwrite_files: [{path: /etc/a}]", CloudConfig, "once reruns reruns+needed unknown"},
	{"a file under /run", "#cloud-config\nwrite_files: [{path: /run/a}]", CloudConfig, "once reruns+needed reruns+needed unknown"},
	{"runcmd", "#cloud-config\nruncmd: [ls]", CloudConfig, "once once reruns+needed unknown"},
	{"CoreOS's own key", coreosUnit("command: restart"), CloudConfig, "reruns reruns reruns+needed reruns"},
	{"an included URL", "#include https://example.com/a", Include, "unknown once reruns+needed unknown"},
	{"settings by a merge key", "#cloud-config\na: &a {bootcmd: [ls]}\n<<: *a", CloudConfig, "unknown once reruns+needed unknown"},
	{"a heading that a comment hides", "# ours\n#cloud-config\nbootcmd: [ls]", Text, "once once reruns+needed once"},

	{"bootcmd", "#cloud-config\nbootcmd: [ls]", CloudConfig, cloudInitRepeats},
	{"bootcmd after blank space, with old Mac line ends", "\n \n#Cloud-Config\rbootcmd: [ls]", CloudConfig, cloudInitRepeats},
	{"bootcmd in base64", b64("#cloud-config\nbootcmd: [ls]"), "base64+cloud-config", cloudInitRepeats},
	{"bootcmd in a template", "## template: jinja\n{# ours #}\n{% set a = 1 %}\n\n#cloud-config\n{% if a %}\nbootcmd:\n- {{ a }}\n{% endif %}\n", CloudConfig, cloudInitRepeats},
	{"bootcmd in a patch", "#cloud-config-jsonp\n" + `[{"op": "add", "path": "/bootcmd/-", "value": "ls"}]`, CloudConfigPatch, cloudInitRepeats},
	{"bootcmd in a message with no type", "MIME-Version: 1.0\n\n#cloud-config\nbootcmd: [ls]", MIME, cloudInitRepeats},
	{"another patch", "#cloud-config-jsonp\n" + `[{"op": "add", "path": "/runcmd", "value": ["bootcmd"]}]`, CloudConfigPatch, "once once reruns+needed unknown"},
	{"a part handler", "#part-handler\nimport os", PartHandler, cloudInitRepeats},
	{"a part handler by its type", multipart("Content-Type: text/part-handler\n\nimport os"), MIME, cloudInitRepeats},
	{"a boothook after a line of spaces", "MIME-Version: 1.0\n  \n" + multipart("Content-Type: text/cloud-boothook\n\nls"), MIME, cloudInitRepeats},
	{"a boothook with old Mac line ends", strings.ReplaceAll(multipart("Content-Type: text/cloud-boothook\n\nls"), "\n", "\r"), MIME, cloudInitRepeats},
	{"a boothook with a bare boundary and two types", "MIME-Version: 1.0\nX+Y: 1\nContent-Type: multipart/mixed; boundary==B=\n\n--=B=\n" +
		"Content-Type: text/cloud-boothook\nContent-Type: text/plain\n\nls\n--=B=--", MIME, cloudInitRepeats},

	{"PowerShell", "<powershell>ls</powershell>\n<persist>false</persist>", Text, "once once reruns+needed once"},
	{"PowerShell that persists", "<powershell>ls</powershell>\r\n<Persist> True </Persist>", Text, "reruns reruns reruns+needed reruns"},
	{"an EC2Launch task", "version: 1.1\ntasks:\n- task: executeScript\n  inputs:\n  - frequency: always", Text, "reruns reruns reruns+needed reruns"},
	{"a NodeConfig", eksConfig, NodeConfig, "once+needed once+needed reruns+needed once+needed"},
}

func TestAPayloadIsJudgedByItsReader(t *testing.T) {
	for _, tc := range judged {
		t.Run(tc.name, func(t *testing.T) {
			var got []string
			for _, image := range []string{gardenLinux, flatcar, googleCOS, ""} {
				got = append(got, verdict(t, tc.payload, Guest{OSImage: image}))
			}
			if format := Inspect([]byte(tc.payload), Guest{}).Format; strings.Join(got, " ") != tc.want || format != tc.format {
				t.Errorf("got %s, %q\nwant %s, %q", format, got, tc.format, tc.want)
			}
		})
	}
}

func TestBootcmdIsFoundInATemplateWhoseBranchesDoNotFitTogether(t *testing.T) {
	got := Inspect([]byte("## template: jinja\n#cloud-config\nbootcmd: [ls]\n{{ more_settings }}\n"), Guest{})
	if got.Err == nil || !got.Has(RerunsAtBoot) {
		t.Errorf("got %+v", got)
	}
}

func TestTheImageNamesTheReader(t *testing.T) {
	for image, want := range map[string]string{
		"Ubuntu 22.04.5 LTS":                        "once",
		"SUSE Linux Enterprise Server 15 SP6":       "once",
		"Amazon Linux 2023.8.20250818":              "once",
		"Fedora CoreOS 42.20250803.3.0":             "once",
		"Container Linux by CoreOS 2512.3.0 (Oklo)": "reruns",
		"FLATCAR":             "reruns",
		"k3OS v0.21.5-k3s2r1": "reruns+needed",
		"Acme Linux 1":        "unknown",
	} {
		if got := verdict(t, "#!/bin/sh\nls", Guest{OSImage: image}); got != want {
			t.Errorf("a script on %s: got %s, want %s", image, got, want)
		}
	}
}

func TestAStartupScriptRerunsOnAnyImage(t *testing.T) {
	for image, want := range map[string]string{gardenLinux: "reruns", flatcar: "reruns", "": "reruns", googleCOS: "reruns+needed"} {
		if got := verdict(t, "ls", Guest{StartupScript: true, OSImage: image}); got != want {
			t.Errorf("%q: got %s, want %s", image, got, want)
		}
	}
}
