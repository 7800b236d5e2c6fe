package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	machinev1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/awssim"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim/gcpsim"
)

func setCredentials(env *sandboxtest.Env, pool *sandbox.Pool, data map[string][]byte) {
	env.T.Helper()
	secret := &corev1.Secret{ObjectMeta: env.Named(pool.CredentialsSecret)}
	env.Must(sandbox.Update(env.T.Context(), env.Control.Client, secret, func(secret *corev1.Secret) { secret.Data = data }))
}

func TestBrokenClassOrSecretAffectsOnlyItsOwnMachines(t *testing.T) {
	env := newEnv(t)
	remove := func(object client.Object) { env.Must(env.Control.Client.Delete(t.Context(), object)) }
	cases := []struct {
		pool   string
		spoil  func(*sandbox.Pool)
		state  record.State
		reason record.Reason
	}{
		{"garbled", func(p *sandbox.Pool) { setCredentials(env, p, map[string][]byte{"serviceaccount.json": []byte("{")}) }, record.Failed, record.InvalidCredentials},
		{"no-secret", func(p *sandbox.Pool) { remove(&corev1.Secret{ObjectMeta: env.Named(p.CredentialsSecret)}) }, record.Failed, record.InvalidCredentials},
		{"no-class", func(p *sandbox.Pool) { remove(&machineClass{ObjectMeta: env.Named(p.Class)}) }, record.Failed, record.InvalidClass},
		{"bad-spec", func(p *sandbox.Pool) {
			updateClass(env, p, func(class *machineClass) { class.ProviderSpec.Raw = []byte(`{"tags":7}`) })
		}, record.Failed, record.InvalidClass},
		{"openstack", func(p *sandbox.Pool) {
			updateClass(env, p, func(class *machineClass) { class.Provider = "OpenStack" })
		}, record.Skipped, record.UnsupportedProvider},
	}
	var broken []*sandbox.Machine
	for i, c := range cases {
		broken = append(broken, gcpMachine(env, c.pool))
		c.spoil(broken[i].Pool)
	}
	sound := gcpMachine(env, "sound")
	env.Run()

	expectBlanked(env, sound)
	for i, c := range cases {
		env.WaitFor(broken[i], c.state, c.reason)
	}
	expectUntouched(env, broken...)

	setCredentials(env, broken[0].Pool, env.GCP.Credentials())
	expectBlanked(env, broken[0])
}

func TestRotatedSecretTakesEffect(t *testing.T) {
	env := newEnv(t)
	machines := poolOnEachCloud(env, 1, sandbox.Policy{"mode": "dry-run"})
	env.Run()
	for _, m := range machines {
		env.WaitFor(m, record.WouldScrub, "")
	}

	env.Azure.RotateSecret()
	env.Azure.RevokeTokens()
	fresh := map[sim.Cloud]map[string][]byte{
		env.GCP: env.GCP.RotateCredentials(), env.Azure: env.Azure.Credentials(), env.AWS: env.AWS.RotateCredentials(),
	}
	for _, m := range machines {
		env.Must(m.Pool.SetPolicy(t.Context(), enforce))
		env.WaitFor(m, record.Failed, record.InvalidCredentials)
	}
	for _, m := range machines {
		setCredentials(env, m.Pool, fresh[m.Pool.Cloud])
	}
	expectBlanked(env, machines...)
}

// workloadIdentityPools adds a machine on each cloud whose Secret holds a token in place of a key.
func workloadIdentityPools(env *sandboxtest.Env) (machines []*sandbox.Machine) {
	for cloud, credentials := range map[sim.Cloud]map[string][]byte{
		env.GCP:   env.GCP.WorkloadIdentity(gcpsim.DefaultProject, true),
		env.AWS:   env.AWS.WorkloadIdentity(awssim.DefaultAccount),
		env.Azure: env.Azure.WorkloadIdentity(time.Hour),
	} {
		pool := env.Pool(sandbox.PoolSpec{Cloud: cloud, Name: strings.ToLower(cloud.Provider()) + "-wi", Size: 1, Policy: enforce, Credentials: credentials})
		pool.Expose()
		machines = append(machines, pool.Machines()...)
	}
	return machines
}

func TestNoUserDataOrCredentialInAnyOutput(t *testing.T) {
	env := newEnv(t)
	machines := append(poolOnEachCloud(env, 1, enforce), workloadIdentityPools(env)...)
	for _, cloud := range env.Clouds() {
		// Errors are where SDKs quote what they sent and got.
		var seen sync.Map
		cloud.Gate().Intercept(func(call sim.Call) sim.Fault {
			if _, again := seen.LoadOrStore(call.Op, true); again {
				return sim.Fault{}
			}
			return sim.Fault{Fail: sim.ServerError}
		})
	}
	revoked := env.Pool(sandbox.PoolSpec{Cloud: env.AWS, Name: "revoked", Size: 1, Policy: enforce, Credentials: env.AWS.WorkloadIdentity(awssim.DefaultAccount)})
	env.AWS.Revoke(revoked.Credentials)
	run := env.Launch(sandbox.Command{
		Args: append([]string{"run", "--zap-log-level=127", "--zap-stacktrace-level=info", "--max-concurrent-restarts=2"}, sandboxtest.FastFlags...),
		Env:  []string{"GOOGLE_SDK_GO_LOGGING_LEVEL=debug", "AZURE_SDK_GO_LOGGING=all"},
	})
	expectBlanked(env, machines...)
	env.WaitForAll(revoked, record.Failed, record.InvalidCredentials)

	var events corev1.EventList
	var objects machinev1.MachineList
	var ledgers corev1.ConfigMapList
	outputs := map[string]string{"the metrics": waitForPage(env, run.MetricsURL)}
	for name, list := range map[string]client.ObjectList{"an Event": &events, "a Machine": &objects, "the ledger": &ledgers} {
		env.Must(env.Control.Client.List(t.Context(), list, client.InNamespace(env.Namespace)))
		text, err := json.Marshal(list)
		env.Must(err)
		outputs[name] = string(text)
	}
	_, err := run.Terminate(t.Context())
	env.Must(err)
	outputs["the log"] = run.Output()
	if len(events.Items) == 0 || outputs["the log"] == "" {
		t.Fatal("there are no Events or no log to search")
	}
	for _, m := range env.Machines() {
		for _, secret := range secretTexts(m) {
			for name, output := range outputs {
				if at := strings.Index(output, secret); at >= 0 {
					t.Errorf("%s gives away %q of %s, after %q", name, secret, m.Name, output[max(0, at-200):at])
				}
			}
		}
	}
}

// secretTexts returns pieces of a machine's userdata and credentials, as they are and as APIs and dumps encode them.
func secretTexts(m *sandbox.Machine) []string {
	texts := []string{sandbox.UserDataMarker, regexp.MustCompile(`(?m)^\w{6}\.\w{16}$`).FindString(string(m.UserData)), "PRIVATE KEY"}
	values := [][]byte{m.UserData}
	for key, value := range m.Pool.Credentials {
		if regexp.MustCompile(`(?i)secret|^token$|json`).MatchString(key) {
			values, texts = append(values, value), append(texts, string(value))
		}
	}
	for _, value := range values {
		texts = append(texts, base64.StdEncoding.EncodeToString(value[:min(len(value)/3*3, 48)]), fmt.Sprintf("% x", value[4:12]))
	}
	return texts
}
