package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
)

// startAPIServer launches the two programs itself, since envtest's launcher
// leaves them running when a test binary panics or is killed.
func (c *Cluster) startAPIServer(ctx context.Context) error {
	etcd, etcdErr := FreeAddress()
	address, addressErr := FreeAddress()
	key, keyErr := keyutil.MakeEllipticPrivateKeyPEM()
	token, keyFile, tokenFile := rand.Text(), filepath.Join(c.dir, "accounts.key"), filepath.Join(c.dir, "tokens.csv")
	if err := errors.Join(etcdErr, addressErr, keyErr,
		os.WriteFile(keyFile, key, 0o600),
		os.WriteFile(tokenFile, []byte(token+",admin,admin,system:masters\n"), 0o600),
	); err != nil {
		return err
	}
	if err := c.run("etcd", "--data-dir="+filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync", "--quota-backend-bytes=8000000000",
		"--listen-client-urls=http://"+etcd, "--advertise-client-urls=http://"+etcd, "--listen-peer-urls=http://"+loopback+":0",
	); err != nil {
		return err
	}
	disabled := "ServiceAccount"
	if !c.options.Controllers {
		disabled += ",TaintNodesByCondition" // nothing would take its taint off again
	}
	if err := c.run("kube-apiserver", append([]string{
		"--etcd-servers=http://" + etcd, "--cert-dir=" + c.dir,
		"--bind-address=" + loopback, "--advertise-address=" + loopback, "--secure-port=" + portOf(address),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--authorization-mode=RBAC", "--token-auth-file=" + tokenFile,
		"--service-account-issuer=https://" + address, "--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile,
		"--allow-privileged", "--disable-admission-plugins=" + disabled,
	}, c.options.APIServerFlags...)...); err != nil {
		return err
	}
	c.Config = &rest.Config{Host: "https://" + address, BearerToken: token, QPS: -1, WarningHandler: rest.NoWarnings{}}
	return Until(ctx, func() error { return c.connect(ctx) })
}

// connect succeeds once the API server has made its certificate, its roles and its namespaces.
func (c *Cluster) connect(ctx context.Context) (err error) {
	if err := alive(c.processes); err != nil {
		return err
	}
	if c.Config.CAData, err = os.ReadFile(filepath.Join(c.dir, "apiserver.crt")); err != nil {
		return err
	}
	if c.Clientset, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	if err := c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
		return err
	}
	for _, namespace := range []string{"default", "kube-system", "kube-node-lease"} {
		if _, err := c.Clientset.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) startControllers() error {
	shared := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"}
	if c.options.Controllers {
		if err := c.run("kube-controller-manager", append(shared,
			"--controllers=disruption-controller,node-lifecycle-controller,taint-eviction-controller,pod-garbage-collector-controller,"+
				"replicaset-controller,deployment-controller,statefulset-controller,daemonset-controller,job-controller",
			"--node-monitor-period=1s", "--node-monitor-grace-period="+c.options.NodeGrace.String(), "--node-eviction-rate=100",
		)...); err != nil {
			return err
		}
	}
	if c.options.Scheduler {
		return c.run("kube-scheduler", shared...)
	}
	return nil
}
