// Package azuresim simulates Microsoft Entra ID and the virtual machine API of
// Azure Resource Manager, over TLS on loopback.
package azuresim

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// The operations, as the call log names them.
const (
	OpDiscovery  = "OpenIDConfiguration"
	OpToken      = "Token"
	OpGet        = "VirtualMachines_Get"
	OpUpdate     = "VirtualMachines_Update"
	OpPut        = "VirtualMachines_CreateOrUpdate"
	OpRunCommand = "VirtualMachines_RunCommand"
	OpPoll       = "Operations_Get"
)

// The actions that a role must allow.
const (
	ActionRead       = "Microsoft.Compute/virtualMachines/read"
	ActionWrite      = "Microsoft.Compute/virtualMachines/write"
	ActionRunCommand = "Microsoft.Compute/virtualMachines/runCommand/action"
	ActionPoll       = "Microsoft.Compute/locations/operations/read"
)

const defaultDelay = 30 * time.Millisecond

// Options configure a simulator. The zero value is the public cloud, fast, with stock MCM.
type Options struct {
	// CloudName is AzurePublic, AzureChina or AzureGovernment.
	CloudName string
	// AlsoUserData makes Create put the payload in userData as well as customData.
	AlsoUserData bool
	// Latency delays every reply.
	Latency time.Duration
	// UpdateDelay and CommandDelay are how long those operations take.
	UpdateDelay, CommandDelay time.Duration
	// RateLimits enforces the documented limits for each VM, in real time.
	RateLimits bool
}

// Cloud is a running simulator.
type Cloud struct {
	options Options
	server  *httptest.Server
	gate    sim.Gate
	// issuerKey signs workload identity tokens, as the garden cluster would.
	issuerKey *ecdsa.PrivateKey
	first     *principal

	closed  context.Context
	close   context.CancelFunc
	pending sync.WaitGroup

	mu         sync.Mutex
	principals map[string]*principal
	tokens     map[string]accessToken
	denied     map[string]int
	vms        map[string]*machine
	operations map[string]*operation
	onPower    []func(sim.VM)
}

var _ sim.Cloud = (*Cloud)(nil)

// Start starts a simulator with one subscription.
func Start(options Options) *Cloud {
	options.CloudName = cmp.Or(options.CloudName, "AzurePublic")
	options.UpdateDelay = cmp.Or(options.UpdateDelay, defaultDelay)
	options.CommandDelay = cmp.Or(options.CommandDelay, defaultDelay)
	c := &Cloud{
		options:    options,
		issuerKey:  must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		principals: map[string]*principal{},
		tokens:     map[string]accessToken{},
		denied:     map[string]int{},
		vms:        map[string]*machine{},
		operations: map[string]*operation{},
	}
	c.closed, c.close = context.WithCancel(context.Background())
	c.first = c.addPrincipal()

	const vm = "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Compute/virtualMachines/{name}"
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{tenant}/v2.0/.well-known/openid-configuration", c.entra(OpDiscovery, c.discover))
	mux.HandleFunc("POST /{tenant}/oauth2/v2.0/token", c.entra(OpToken, c.issueToken))
	mux.HandleFunc("GET "+vm, c.arm(OpGet, ActionRead, c.onVM(gets, c.get)))
	mux.HandleFunc("PATCH "+vm, c.arm(OpUpdate, ActionWrite, c.onVM(updates, c.update)))
	mux.HandleFunc("PUT "+vm, c.arm(OpPut, ActionWrite, c.onVM(updates, c.put)))
	mux.HandleFunc("POST "+vm+"/runCommand", c.arm(OpRunCommand, ActionRunCommand, c.onVM(updates, c.runCommand)))
	mux.HandleFunc("GET /subscriptions/{subscription}/providers/Microsoft.Compute/locations/{location}/operations/{operation}",
		c.arm(OpPoll, ActionPoll, c.poll))

	c.server = httptest.NewUnstartedServer(mux)
	c.server.EnableHTTP2 = true
	c.server.Config.ErrorLog = log.New(io.Discard, "", 0) // killed clients break handshakes
	c.server.StartTLS()
	return c
}

// Provider implements sim.Cloud.
func (*Cloud) Provider() string { return "Azure" }

// URL is the base URL of both Resource Manager and the authority.
func (c *Cloud) URL() string { return c.server.URL }

// Flags implements sim.Cloud.
func (c *Cloud) Flags() []string {
	return []string{"--azure-endpoint=" + c.URL(), "--azure-authority=" + c.URL()}
}

// CACert implements sim.Cloud.
func (c *Cloud) CACert() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.server.Certificate().Raw})
}

// HTTPClient implements sim.Cloud.
func (c *Cloud) HTTPClient() *http.Client { return c.server.Client() }

// Gate implements sim.Cloud.
func (c *Cloud) Gate() *sim.Gate { return &c.gate }

// ProviderSpec implements sim.Cloud.
func (c *Cloud) ProviderSpec(cluster string) []byte {
	return must(json.Marshal(object{
		"location":           "westeurope",
		"resourceGroup":      cluster,
		"cloudConfiguration": object{"name": c.options.CloudName},
		"tags":               object{"Name": cluster, "kubernetes.io-cluster-" + cluster: "1", "kubernetes.io-role-node": "1"},
		"subnetInfo":         object{"vnetName": cluster, "subnetName": cluster + "-nodes"},
		"properties": object{
			"hardwareProfile": object{"vmSize": "Standard_D4s_v5"},
			"osProfile":       object{"adminUsername": "core"},
			"zone":            1,
		},
	}))
}

// Close stops the server and removes the guests' disks.
func (c *Cloud) Close() {
	c.close()
	c.server.CloseClientConnections()
	c.server.Close()
	c.pending.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.vms {
		m.disk.discard()
	}
}

// object is a JSON object of a reply.
type object = map[string]any

// reply is an answer that is yet to be sent, so that no lock is held while writing.
type reply struct {
	status int
	header map[string]string
	body   object
}

func (r reply) send(w http.ResponseWriter) {
	for key, value := range r.header {
		w.Header().Set(key, value)
	}
	w.Header().Set("x-ms-request-id", newUUID())
	if r.body == nil {
		w.WriteHeader(r.status)
		return
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(r.status)
	_ = json.NewEncoder(w).Encode(r.body) // the client may be gone
}

// serve passes a call through the gate, and answers it with the lock held.
func (c *Cloud) serve(w http.ResponseWriter, call sim.Call, answer func() reply, fail func(sim.Failure) reply) {
	time.Sleep(c.options.Latency)
	c.gate.Serve(w, call, func(w http.ResponseWriter) {
		c.mu.Lock()
		r := answer()
		c.mu.Unlock()
		r.send(w)
	}, func(w http.ResponseWriter, failure sim.Failure) { fail(failure).send(w) })
}

func newUUID() string {
	var b [16]byte
	must(rand.Read(b[:]))
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// must is for calls that fail only if the test machine is broken.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
