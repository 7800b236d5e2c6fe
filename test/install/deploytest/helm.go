package deploytest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

// Path returns the place of a file of this repository.
func Path(env *sandboxtest.Env, name string) string {
	env.T.Helper()
	root, err := sandbox.Root()
	env.Must(err)
	return filepath.Join(root, name)
}

// ValuesFlag saves values in a file, and returns the flag that gives it to Helm.
func ValuesFlag(env *sandboxtest.Env, values string) string {
	env.T.Helper()
	file := filepath.Join(env.T.TempDir(), "values.yaml")
	env.Must(os.WriteFile(file, []byte(values), 0o600))
	return "--values=" + file
}

// StartHelm starts Helm as an administrator of the cluster, in the Env's namespace unless args name another.
func StartHelm(env *sandboxtest.Env, cluster *sandbox.Cluster, args ...string) *sandbox.Scrubber {
	env.T.Helper()
	helm, err := sandbox.Tool("helm")
	env.Must(err)
	process, err := env.StartProcess(exec.Command(helm, append([]string{"--kubeconfig=" + cluster.Kubeconfig, "--namespace=" + env.Namespace}, args...)...))
	env.Must(err)
	return &sandbox.Scrubber{Process: process}
}

// Succeed waits for a process, which must end well, and returns its output.
func Succeed(env *sandboxtest.Env, process *sandbox.Scrubber) string {
	env.T.Helper()
	result := env.Wait(process)
	if result.Code != 0 {
		env.T.Fatalf("exit code %d; %s", result.Code, process.Tail(20))
	}
	return result.Stdout
}

// Hook is the process of a Job that Helm waits for.
type Hook struct {
	*sandbox.Scrubber
	env *sandboxtest.Env
	job *batchv1.Job
}

// StartHook waits until Helm has created a Job, and runs its pod.
func StartHook(env *sandboxtest.Env, helm *sandbox.Scrubber, name string) Hook {
	env.T.Helper()
	job := &batchv1.Job{}
	env.Eventually(func() error {
		if helm.Exited() {
			return sandbox.Final(fmt.Errorf("helm ended without the hook %s; %s", name, helm.Tail(20)))
		}
		err := env.Control.Client.Get(env.T.Context(), client.ObjectKey{Namespace: env.Namespace, Name: name}, job)
		if err == nil && job.Status.StartTime != nil {
			err = fmt.Errorf("the Job %s is still an earlier one", name)
		}
		return err
	})
	return Hook{Scrubber: env.Launch(Command(env, env.Namespace, job.Spec.Template)), env: env, job: job}
}

// Finish waits for the process, and writes its outcome to the Job as the Job controller would.
func (h Hook) Finish() {
	h.env.T.Helper()
	code, now := h.env.Wait(h.Scrubber).Code, metav1.Now()
	status := batchv1.JobStatus{StartTime: &now, CompletionTime: &now, Succeeded: 1}
	conditions := []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
	if code != 0 {
		status = batchv1.JobStatus{StartTime: &now, Failed: 1}
		conditions = []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
	}
	for _, condition := range conditions {
		status.Conditions = append(status.Conditions, batchv1.JobCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	h.env.Must(sandbox.UpdateStatus(h.env.T.Context(), h.env.Control.Client, h.job, func(job *batchv1.Job) { job.Status = status }))
}

// InstallGardenerCRDs installs CRDs from Gardener's module, by their paths below its folder example.
func InstallGardenerCRDs(cluster *sandbox.Cluster, files ...string) error {
	// Unlike `go list`, this also works where only the module's go.mod has been fetched.
	out, err := exec.Command("go", "mod", "download", "-json", "github.com/gardener/gardener").Output()
	if err != nil {
		return fmt.Errorf("find Gardener's module: %w", err)
	}
	var module struct{ Dir string }
	if err := json.Unmarshal(out, &module); err != nil {
		return err
	}
	options := envtest.CRDInstallOptions{ErrorIfPathMissing: true, MaxTime: sandbox.Patience}
	for _, file := range files {
		options.Paths = append(options.Paths, filepath.Join(module.Dir, "example", file))
	}
	_, err = envtest.InstallCRDs(cluster.Config, options)
	return err
}

// MonitoringCRDs are those of the Prometheus operator that the chart uses.
var MonitoringCRDs = []string{
	"seed-crds/10-crd-monitoring.coreos.com_servicemonitors.yaml",
	"seed-crds/10-crd-monitoring.coreos.com_prometheusrules.yaml",
}

// SeedCRDs are those of Gardener that the extension uses.
var SeedCRDs = []string{
	"seed-crds/10-crd-extensions.gardener.cloud_clusters.yaml",
	"seed-crds/10-crd-extensions.gardener.cloud_extensions.yaml",
	"seed-crds/10-crd-resources.gardener.cloud_managedresources.yaml",
}
