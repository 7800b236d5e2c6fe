package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"slices"
	"strings"
)

// The secrets are made up, and built from pieces so that no scanner takes them for real.
const (
	token     = "6a6b63." + "0123456789abcdef"
	tokenPath = "/var/lib/gardener-node-agent/credentials/bootstrap-token"
	awsKey    = "AKIA" + "QQQQ2222WWWW3333"
	keyBody   = "TUlJRW93SUJBQUtDQVFFQW1hZGUgdXAgZm9yIGEgdGVzdCBvbmx5IG5vIGtleSEh"
)

func pemOf(label string) string {
	return "-----BEGIN " + label + "-----\n" + keyBody + "\n-----END " + label + "-----\n"
}

var rsaKey = pemOf("RSA PRIVATE KEY")

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func wrapped(text string, width int) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(text), width)), newline))
}

func gz(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func times(n int, wrap func(string) string, text string) string {
	for range n {
		text = wrap(text)
	}
	return text
}

func indent(text string) string { return "    " + strings.ReplaceAll(text, "\n", "\n    ") }

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

// encodedFile and the scripts below have the shape that Gardener's OS extensions give them.
func encodedFile(path, content string) string {
	return "\ncat << EOF | base64 -d > \"" + path + "\"\n" + b64(content) + "\nEOF\n"
}

var provisioning = encodedFile("/var/lib/gardener-node-agent/cluster-ca.crt", pemOf("CERTIFICATE")) +
	"\ncat << EOF > \"" + tokenPath + "\"\n" + token + "\nEOF\nsystemctl daemon-reload\n"

const runOnce = "if [ -f \"" + guardFile + "\" ]; then\n  echo \"already applied\"\n  exit 0\nfi\n"

func guarded(body string) string {
	return "#!/bin/bash\n" + runOnce + body + "\nmkdir -p /var/lib/osc\ntouch " + guardFile + "\n"
}

func multipart(parts ...string) string {
	return "Content-Type: multipart/mixed;\n boundary=\"B\"\nMIME-Version: 1.0\n\n--B\n" + strings.Join(parts, "\n--B\n") + "\n--B--\n"
}

// memoryOne is not valid MIME, and neither is Garden Linux's.
var memoryOne = "Content-Type: multipart/mixed; boundary=\"==B==\"\nMIME-Version: 1.0\n--==B==\n" +
	"Content-Type: text/x-vsmp; section=vsmp\nsystem_memory=6x\n--==B==\n" +
	"Content-Type: text/x-shellscript\n" + guarded(provisioning) + "\n--==B=="

func ignitionFile(path, source string) string {
	return `{"ignition":{"version":"3.3.0"},"storage":{"files":[{"path":"` + path + `","contents":{"source":"` + source + `"}}]}}`
}
