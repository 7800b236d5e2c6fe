package userdata

import (
	"flag"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func holdsToken(place string) Finding { return Finding{BootstrapToken, "bootstrap token", place} }
func holdsKey(place string) Finding   { return Finding{PrivateKey, "RSA private key", place} }

var unguarded = Finding{RerunsAtBoot, unguardedText.what, ""}

var readable = []struct {
	name, payload string
	runs          bool
	format        Format
	want          []Finding
}{
	{"nothing is empty", " \n", true, Empty, nil},
	{"comments rerun nothing", "#!/bin/sh\n\n  # removed\r\n", true, Shell, nil},
	{"a guarded startup script does not rerun", guarded(provisioning), true, Shell, []Finding{holdsToken(tokenPath)}},
	{"CRLF and a byte order mark change nothing", "\uFEFF" + crlf(guarded(provisioning)), true, Shell, []Finding{holdsToken(tokenPath)}},
	{"an unguarded startup script reruns", "#!/bin/bash" + provisioning, true, Shell, []Finding{unguarded, holdsToken(tokenPath)}},
	{"a startup script needs no shebang", "reboot", true, Text, []Finding{unguarded}},
	{"a script elsewhere runs once", "#!/bin/sh\nreboot", false, Shell, nil},
	{"a guard after a command is too late", "#!/bin/sh\nreboot\n" + guarded(""), true, Shell, []Finding{unguarded}},
	{"a guard that is never set is none", "#!/bin/sh\n" + runOnce + "reboot", true, Shell, []Finding{unguarded}},
	{"a guard that does not exit is none", strings.Replace(guarded("reboot"), "exit 0", ":", 1), true, Shell, []Finding{unguarded}},
	{"a key in a base64 here-document", guarded(encodedFile("/etc/a key", rsaKey)), false, Shell, []Finding{holdsKey("/etc/a key")}},
	{"wrapped base64 of gzip", "#!/bin/sh\nbase64 -d <<'END' | gunzip | tee /etc/k\n" + wrapped(b64(gz(rsaKey)), 76) + "\nEND", false, Shell, []Finding{holdsKey("/etc/k")}},
	{"a key inside a kubeconfig", guarded(encodedFile("/kubeconfig", "client-key-data: "+b64(rsaKey))), false, Shell, []Finding{holdsKey("/kubeconfig")}},
	{"a line after a here-document", "#!/bin/sh\ncat <<E >/a\nx\nE\njoin --token=" + token, false, Shell, []Finding{holdsToken("line 5")}},
	{"bytes that are not UTF-8", "#!/bin/sh\n# gr\xfc\xdf\n" + token, false, Shell, []Finding{holdsToken("line 3")}},
	{"a path that is a secret is withheld", "#!/bin/sh\necho " + token + " >/x" + token, false, Shell, []Finding{holdsToken("(name withheld)")}},
	{"look-alikes are no secrets", "#!/bin/sh\ncurl shoots.abcdefghijklmnop.example\ngrep -- '-----BEGIN PRIVATE KEY-----' x\n" +
		"AWS_SECRET_ACCESS_KEY=$KEY\necho '\"aadClientSecret\": \"msi\"' <<BOOTSTRAP_TOKEN>>\n" + pemOf("PUBLIC KEY"), false, Shell, nil},

	{"bootcmd reruns", "#cloud-config\nbootcmd: [ls]", false, CloudConfig, []Finding{{RerunsAtBoot, "bootcmd", ""}}},
	{"bootcmd by alias reruns", "## template: jinja\n#cloud-config\nx: &a [ls]\n'bootcmd': *a", false, CloudConfig, []Finding{{RerunsAtBoot, "bootcmd", ""}}},
	{"runcmd and an empty bootcmd do not", "#cloud-config\nbootcmd: []\nruncmd: ['echo bootcmd: x']", false, CloudConfig, nil},
	{"a module set to always reruns", "#cloud-config\ncloud_final_modules:\n- [scripts-user, always]", false, CloudConfig,
		[]Finding{{RerunsAtBoot, "cloud-init module set to run always", "cloud_final_modules"}}},
	{"written files, plain and packed", crlf("#cloud-config\n# gr\xfc\xdf\nwrite_files:\n- path: /a\n  content: |\n" + indent(rsaKey) +
		"\n- path: /b\n  encoding: gz+b64\n  content: |\n" + indent(wrapped(b64(gz(token)), 10))), false, CloudConfig, []Finding{holdsKey("/a"), holdsToken("/b")}},
	{"base64 with stray characters", "#cloud-config\nwrite_files:\n- {path: /a, encoding: b64, content: '" + wrapped(b64(token), 9) + "...'}", false, CloudConfig, []Finding{holdsToken("/a")}},
	{"a secret that is declared as base64 and is not", "#cloud-config\nwrite_files:\n- {path: /a, encoding: b64, content: " + token + "}", false, CloudConfig, []Finding{holdsToken("/a")}},
	{"a secret in a template's statement", "## template: jinja\n{% set t = '" + token + "' %}\n#cloud-config\na: {{ t }}", false, CloudConfig, []Finding{holdsToken("line 2")}},
	{"a host key", "#cloud-config\nssh_keys:\n  rsa_private: |\n" + indent(rsaKey), false, CloudConfig, []Finding{holdsKey("ssh_keys")}},
	{"a secret in a YAML comment", "#cloud-config\n# " + token, false, CloudConfig, []Finding{holdsToken("line 2")}},
	{"a boothook reruns", "#cloud-boothook\nls", false, Boothook, []Finding{{RerunsAtBoot, "boothook", ""}}},
	{"Ubuntu's archive", "#cloud-config-archive\n- type: text/x-shellscript\n  content: |\n" + indent(guarded(provisioning)) + "\n- 'bootcmd: [ls]'",
		false, CloudConfigArchive, []Finding{holdsToken("part 1, " + tokenPath), {RerunsAtBoot, "bootcmd", "part 2"}}},

	{"each MIME part is read by its type and encoding", crlf(multipart(
		"Content-Type: text/cloud-boothook\n\nls",
		"content-type: TEXT/cloud-config\nContent-Transfer-Encoding: BASE64\n\n"+wrapped(b64("bootcmd: [ls]"), 8),
		"Content-Type: application/x-gzip\nContent-Transfer-Encoding: base64\n\n"+b64(gz(guarded(encodedFile("/k", rsaKey)))),
		"Content-Type: text/x-shellscript-per-boot\nContent-Transfer-Encoding: quoted-printable\n\n"+token[:9]+"=\n"+token[9:],
	)), false, MIME, []Finding{
		{RerunsAtBoot, "boothook", "part 1"}, {RerunsAtBoot, "bootcmd", "part 2"}, holdsKey("part 3, /k"),
		{RerunsAtBoot, "per-boot script", "part 4"}, holdsToken("part 4, line 1"),
	}},
	{"MemoryOne's lax MIME", memoryOne, true, MIME, []Finding{holdsToken("part 2, " + tokenPath)}},

	{"Ignition with a plain data URL", ignitionFile(tokenPath, "data:,"+url.QueryEscape(token)), false, Ignition, []Finding{holdsToken(tokenPath)}},
	{"Ignition with an escaped key", ignitionFile("/k", "data:,"+url.PathEscape(rsaKey)), false, Ignition, []Finding{holdsKey("/k")}},
	{"Ignition with gzip in base64", ignitionFile("/k", "data:;base64,"+url.QueryEscape(b64(gz(rsaKey)))), false, Ignition, []Finding{holdsKey("/k")}},
	{"Ignition within Ignition", `{"ignition":{"config":{"merge":[{"source":"data:;base64,` + b64(ignitionFile("/k", "data:,"+url.PathEscape(rsaKey))) + `"}]}}}`,
		false, Ignition, []Finding{holdsKey("/k")}},

	{"gzip", gz("#cloud-config\nbootcmd: [ls]"), false, "gzip+cloud-config", []Finding{{RerunsAtBoot, "bootcmd", ""}}},
	{"a second gzip member", gz("#!/bin/sh\n") + gz(token), false, "gzip+shell", []Finding{holdsToken("line 2")}},
	{"layers up to the limit", times(MaxDepth, b64, token), false, Text, []Finding{holdsToken("line 1")}},
}

func TestInspectReads(t *testing.T) {
	for _, tc := range readable {
		t.Run(tc.name, func(t *testing.T) {
			got := Inspect([]byte(tc.payload), Guest{tc.runs, gardenLinux})
			if got.Err != nil || got.Format != tc.format || got.Size != len(tc.payload) || !slices.Equal(got.Findings, tc.want) {
				t.Errorf("got %+v\nwant %s with %+v", got, tc.format, tc.want)
			}
			if got.Has(BootstrapToken) != slices.Equal(got.Tokens, []Token{{token[:6], Digest([]byte(token[7:]))}}) {
				t.Errorf("tokens = %v", got.Tokens)
			}
			risky := slices.ContainsFunc(tc.want, func(f Finding) bool { return f.Kind != BootstrapToken })
			if got.Risky() != risky {
				t.Errorf("Risky() = %t", got.Risky())
			}
		})
	}
}

func TestInspectNamesEachSortOfSecret(t *testing.T) {
	for _, tc := range []struct {
		kind       Kind
		what, text string
	}{
		{PrivateKey, "private key", pemOf("PRIVATE KEY")},
		{PrivateKey, "private key", pemOf("ED25519 PRIVATE KEY")},
		{PrivateKey, "private key", pemOf("ML-DSA-65 PRIVATE KEY")},
		{PrivateKey, "private key", strings.NewReplacer("-----B", "---- B", "Y-----", "Y ----").Replace(pemOf("SSH2 ENCRYPTED PRIVATE KEY"))},
		{PrivateKey, "PGP private key", pemOf("PGP PRIVATE KEY BLOCK")},
		{PrivateKey, "EC private key", pemOf("EC PRIVATE KEY")},
		{PrivateKey, "OpenSSH private key", pemOf("OPENSSH PRIVATE KEY")},
		{PrivateKey, "RSA private key", strings.Replace(rsaKey, "\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n", 1)},
		{CloudCredential, "AWS access key", "id=" + awsKey},
		{CloudCredential, "AWS secret access key", "aws configure set aws_secret_access_key " + keyBody[:40]},
		{CloudCredential, "GCP service account key", fmt.Sprintf(`{"type": "service_account", "private_key": %q}`, pemOf("PRIVATE KEY"))},
		{CloudCredential, "GCP refresh token", `"refresh_token": "1//` + keyBody + `"`},
		{CloudCredential, "GCP access token", "Bearer ya29." + keyBody},
		{CloudCredential, "GCP API key", "key=AIza" + keyBody[:35]},
		{CloudCredential, "Azure client secret", `"aadClientSecret": "` + keyBody[:32] + `"`},
		{CloudCredential, "Azure client secret", "az login -p abc8Q~" + keyBody[:34]},
		{CloudCredential, "Azure storage key", "AccountKey=" + b64(keyBody)},
		{CloudCredential, "Azure shared access signature", "https://a.example/b?sv=1&sig=" + keyBody[:43] + "%3D"},
	} {
		t.Run(tc.what, func(t *testing.T) {
			got := Inspect([]byte(guarded(encodedFile("/f", tc.text))), Guest{OSImage: gardenLinux})
			if !slices.Contains(got.Findings, Finding{tc.kind, tc.what, "/f"}) {
				t.Errorf("got %+v", got.Findings)
			}
		})
	}
}

func TestInspectSaysWhatItCouldNotReadAndReportsTheRest(t *testing.T) {
	script := "#!/bin/sh\n" + token + "\n"
	for _, tc := range []struct{ name, payload, cause string }{
		{"gzip cut short", gz(script)[:len(gz(script))-4], "damaged or cut short"},
		{"a gzip bomb", gz(script + strings.Repeat(" ", 4*MaxUnpacked)), "more than the limit of 2 MiB"},
		{"an alias bomb", "#cloud-config-archive\n- &a '#!/bin/sh " + token + strings.Repeat(" ", 1<<17) + "'\n" + strings.Repeat("- *a\n", 100), "more than the limit"},
		{"too many layers", script + times(MaxDepth+1, b64, rsaKey), "line 3: it is nested deeper than the limit of 8"},
		{"a long document", "#cloud-config\na: " + token + strings.Repeat("\n", MaxDocument), "longer than the limit of 256 KiB"},
		{"broken YAML", "#cloud-config\na: [ " + token, "not valid YAML"},
		{"broken JSON", `{"ignition": "` + token + `"`, "not valid JSON"},
		{"a broken data URL", ignitionFile("/f", "data:,"+token+"%"), "/f: its data URL is malformed"},
		{"broken base64", multipart("Content-Transfer-Encoding: base64\n\n" + token + " abc"), "part 1: it is declared as base64"},
		{"MIME without its boundary", "Content-Type: multipart/mixed\n\n" + script, "boundary is missing"},
		{"another compression", script + encodedFile("/f", "\xfd7zXZ\x00"+keyBody), "/f: xz data cannot be unpacked"},
		{"binary", "\x00\x01 " + token, "neither text nor gzip"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := Inspect([]byte(tc.payload), Guest{OSImage: gardenLinux})
			if got.Err == nil || !strings.Contains(got.Err.Error(), tc.cause) || !got.Has(BootstrapToken) {
				t.Errorf("got %+v, want the token and the error %q", got, tc.cause)
			}
			if !got.Risky() {
				t.Error("it is not risky")
			}
			checkDiscreet(t, got)
		})
	}
}

func TestManyFindingsOfOneKindHideNoOther(t *testing.T) {
	got := Inspect([]byte(strings.Repeat(token+"\n", 1000)+rsaKey), Guest{OSImage: gardenLinux})
	if len(got.Findings) != MaxPerKind+1 || !got.Has(PrivateKey) {
		t.Errorf("got %+v", got.Findings)
	}
}

func TestAKeyIsFoundThroughAnyWrapping(t *testing.T) {
	wrappers := []func(string) string{
		gz,
		func(s string) string { return guarded(encodedFile("/f", s)) },
		func(s string) string { return crlf("#!/bin/sh\nbase64 -d <<E\n" + wrapped(b64(s), 64) + "\nE\n") },
		func(s string) string { return "#cloud-config\nwrite_files:\n- content: !!binary " + b64(s) },
		func(s string) string { return ignitionFile("/f", "data:;base64,"+b64(s)) },
	}
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		payload := rapid.StringMatching(`[a-z ]{0,9}\n`).Draw(t, "before") + rsaKey
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(wrappers)-1), 0, 4).Draw(t, "wrappers") {
			payload = wrappers[i](payload)
		}
		if got := Inspect([]byte(payload), Guest{OSImage: gardenLinux}); got.Err != nil || !got.Has(PrivateKey) {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestDigestIsSHA256(t *testing.T) {
	if got := Digest([]byte("abc")); got != "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" {
		t.Error(got)
	}
}

func checkDiscreet(t *testing.T, report Report) {
	t.Helper()
	printed := fmt.Sprintf("%+v", report)
	for _, secret := range []string{token, awsKey} {
		if strings.Contains(printed, secret) {
			t.Errorf("the report quotes a secret: %s", printed)
		}
	}
}

func FuzzInspect(f *testing.F) {
	for _, tc := range readable {
		f.Add([]byte(tc.payload), tc.runs)
	}
	for _, tc := range judged {
		f.Add([]byte(tc.payload), false)
	}
	f.Fuzz(func(t *testing.T, payload []byte, runs bool) {
		got := Inspect(payload, Guest{StartupScript: runs})
		checkDiscreet(t, got)
		if got.Format == "" || len(got.Findings) > 4*MaxPerKind {
			t.Errorf("got %+v", got)
		}
		if got.Err != nil && mentionedType(payload) != nil && NeededAtBoot(payload, Guest{}) == "" {
			t.Error("an unreadable payload that names vSMP or nodeadm would be scrubbed")
		}
	})
}

func BenchmarkInspect(b *testing.B) {
	filled := func(unit string) string { return gz(strings.Repeat(unit, 2*MaxUnpacked/len(unit))) }
	for name, payload := range map[string]string{
		"typical":    guarded(provisioning + strings.Repeat(encodedFile("/f", strings.Repeat("systemctl restart secret.service\n", 50)), 6)),
		"zeros":      filled("\x00"),
		"headings":   filled("-----BEGIN PRIVATE KEY-----"),
		"hints":      filled("secret q~ aiza sig= accountkey= akia asia "),
		"heredocs":   gz(strings.Repeat("cat <<a >/x\na\n", 1<<17) + strings.Repeat(token+"\n", 50)),
		"templates":  gz("## template: jinja\n{%{{" + strings.Repeat("{##}", 1<<18)),
		"many parts": gz(multipart(strings.Repeat("x\n--B\n", 1<<18))),
		"many nodes": gz("#cloud-config\na: [" + strings.Repeat("a,", MaxDocument/2-20) + "]"),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				Inspect([]byte(payload), Guest{StartupScript: true})
			}
		})
	}
}
