package sandbox

import (
	"context"
	"crypto/rand"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// Proxy stands between the binary and an API server, over TLS and HTTP/2. In
// lists and watches it hides the Nodes, Services and workloads of other Envs, so
// that tests that share a cluster each seem to have their own.
type Proxy struct {
	// Config and the file Kubeconfig lead through the proxy.
	Config     *rest.Config
	Kubeconfig string

	gate     sim.Gate
	server   *httptest.Server
	upstream httputil.ReverseProxy
	cluster  *Cluster
	env      string
	away     atomic.Bool
	stalls   sync.Map // from a resource to a channel that is closed when its watches go on
}

// NewProxy starts a proxy that acts on the cluster with the rights of config. It ends with the Env.
func (e *Env) NewProxy(cluster *Cluster, config *rest.Config) (*Proxy, error) {
	target, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0)
	p := &Proxy{cluster: cluster, env: e.Namespace, Config: &rest.Config{BearerToken: rand.Text(), QPS: -1}}
	p.upstream = httputil.ReverseProxy{
		Transport: transport, ErrorLog: quiet, ModifyResponse: p.makeStallable,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
		},
	}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.EnableHTTP2 = true
	p.server.Config.ErrorLog = quiet
	p.server.Listener = flakyListener{p.server.Listener, &p.away}
	p.server.StartTLS()
	e.onClose(func() {
		p.SetAway(true)
		p.server.Close()
	})
	p.Config.Host = p.server.URL
	p.Config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	p.Kubeconfig, err = cluster.WriteKubeconfig(p.Config)
	return p, err
}

// Gate logs each request and takes faults. A call's Op is its verb and resource,
// as in "patch nodes", "watch machines" or "create pods/eviction", or "discover".
// Its Target is the object's name. After and DropReply do not suit a watch.
func (p *Proxy) Gate() *sim.Gate { return &p.gate }

// SetAway cuts every connection, and each new one until it is called with false.
func (p *Proxy) SetAway(away bool) {
	p.away.Store(away)
	if away {
		p.server.CloseClientConnections()
	}
}

// StallWatches holds back the events of a resource, such as "nodes", which makes a cache stale.
func (p *Proxy) StallWatches(resource string) (resume func()) {
	resumed := make(chan struct{})
	p.stalls.Store(resource, resumed)
	return sync.OnceFunc(func() { close(resumed) })
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	if p.away.Load() {
		panic(http.ErrAbortHandler)
	}
	if r.Header.Get("Authorization") != "Bearer "+p.Config.BearerToken {
		failRequest(w, sim.Unauthorized)
		return
	}
	call := describeRequest(r)
	if verb, resource, _ := strings.Cut(call.Op, " "); (verb == "list" || verb == "watch") && !strings.Contains(r.URL.Path, "/namespaces/") {
		p.hideOtherEnvs(r.URL, resource)
	}
	p.gate.Serve(w, call, func(w http.ResponseWriter) { p.upstream.ServeHTTP(w, r) }, failRequest)
}

// hideOtherEnvs narrows a list or a watch of the whole cluster.
func (p *Proxy) hideOtherEnvs(u *url.URL, resource string) {
	query := u.Query()
	require := func(selector, term string) {
		query.Set(selector, strings.TrimPrefix(query.Get(selector)+","+term, ","))
	}
	switch resource {
	case "nodes":
		require("labelSelector", EnvLabel+"="+p.env)
	case "services":
		require("fieldSelector", "metadata.namespace="+p.env)
	case "pods", "poddisruptionbudgets", "persistentvolumeclaims", "deployments", "replicasets", "statefulsets", "daemonsets":
		// Namespaces that belong to no Env, such as kube-system, stay in view.
		for namespace := range p.cluster.tenants.Range {
			if namespace != p.env {
				require("fieldSelector", "metadata.namespace!="+namespace.(string))
			}
		}
	}
	u.RawQuery = query.Encode()
}

func (p *Proxy) makeStallable(reply *http.Response) error {
	if resource, watch := strings.CutPrefix(describeRequest(reply.Request).Op, "watch "); watch {
		reply.Body = stallableBody{reply.Body, reply.Request.Context(), &p.stalls, resource}
	}
	return nil
}

type stallableBody struct {
	io.ReadCloser
	ctx      context.Context
	stalls   *sync.Map
	resource string
}

func (b stallableBody) Read(data []byte) (int, error) {
	n, err := b.ReadCloser.Read(data)
	if resumed, stalled := b.stalls.Load(b.resource); stalled {
		select {
		case <-resumed.(chan struct{}):
		case <-b.ctx.Done():
			return 0, b.ctx.Err()
		}
	}
	return n, err
}

// flakyListener hangs up while away. It keeps its port, which another test might otherwise take.
type flakyListener struct {
	net.Listener
	away *atomic.Bool
}

func (l flakyListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || !l.away.Load() {
			return conn, err
		}
		_ = conn.Close() // hanging up is the point
	}
}
