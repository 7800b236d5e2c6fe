package nodewipe

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

// guest is a node's disk under Debian's cloud-init. Its metadata service shows what the simulated cloud holds.
type guest struct {
	*sandbox.Machine
	env         *sandboxtest.Env
	source, url string
}

func newGuest(env *sandboxtest.Env, m *sandbox.Machine) *guest {
	g := &guest{Machine: m, env: env, source: "GCE"}
	serve := g.serveGCE
	if m.Pool.Cloud == env.AWS {
		g.source, serve = "Ec2", g.serveEC2
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, found := serve(r); found {
			_, _ = w.Write([]byte(body)) // cloud-init would report a cut reply
		} else {
			http.NotFound(w, r)
		}
	}))
	env.T.Cleanup(server.Close)
	g.url = server.URL
	env.Must(os.RemoveAll(filepath.Join(m.Disk(), "var/lib/cloud")))
	return g
}

func (g *guest) serveEC2(r *http.Request) (string, bool) {
	_, path, _ := strings.Cut(strings.Trim(r.URL.Path, "/"), "/")
	if path == "user-data" {
		value := g.VM().UserData["userData"]
		return string(value), len(value) > 0
	}
	body, found := map[string]string{
		"api/token":                          "token",
		"meta-data":                          "instance-id",
		"meta-data/instance-id":              "i-0123",
		"dynamic/instance-identity":          "document",
		"dynamic/instance-identity/document": `{"instanceId": "i-0123", "region": "eu-west-1"}`,
	}[path]
	return body, found
}

func (g *guest) serveGCE(r *http.Request) (string, bool) {
	values := map[string]string{}
	for key, value := range g.VM().UserData {
		values[string(key)] = string(value)
	}
	attributes, err := json.Marshal(values)
	body, found := map[string]string{
		"instance/id":          "123",
		"instance/zone":        "projects/1/zones/europe-west1-b",
		"instance/hostname":    "node",
		"instance/attributes/": string(attributes),
		"project/attributes/":  "{}",
	}[strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/")]
	return body, found && err == nil
}

// boot returns whether cloud-init provisioned the instance, and the words that the payload's parts appended to $RAN.
func (g *guest) boot() (provisioned bool, ran []string) {
	g.env.T.Helper()
	library, err := filepath.Abs("../../.tools/cloud-init/usr/lib/python3/dist-packages")
	g.env.Must(err)
	if _, err := os.Stat(library); err != nil {
		g.env.T.Fatalf("run hack/cloud-init.sh first: %v", err)
	}
	dir := g.env.T.TempDir()
	g.env.Must(sandbox.WriteFile(dir, "ran", ""))
	g.env.Must(os.RemoveAll(filepath.Join(g.Disk(), "run/cloud-init")))

	var stderr bytes.Buffer
	python := exec.CommandContext(g.env.T.Context(), "/usr/bin/python3", "-B", "testdata/boot.py", g.Disk(), g.source, g.url)
	python.Env, python.Stderr = []string{"PYTHONPATH=" + library, "RAN=" + filepath.Join(dir, "ran")}, &stderr
	output, err := python.Output()
	if err != nil {
		g.env.T.Fatalf("cloud-init: %v\n%s", err, &stderr)
	}
	g.env.Must(json.Unmarshal(output, &provisioned))
	words, err := os.ReadFile(filepath.Join(dir, "ran"))
	g.env.Must(err)
	return provisioned, strings.Fields(string(words))
}
