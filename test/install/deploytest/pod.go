// Package deploytest installs charts in the sandbox, and stands in for the
// kubelet: it runs a rendered pod as a local process with that pod's rights.
package deploytest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox/sandboxtest"
)

// Restrict enforces the restricted Pod Security level in a namespace of the control cluster.
func Restrict(env *sandboxtest.Env, namespace string) {
	env.T.Helper()
	ctx, control := env.T.Context(), env.Control.Client
	env.Must(sandbox.Update(ctx, control, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, func(n *corev1.Namespace) {
		metav1.SetMetaDataLabel(&n.ObjectMeta, "pod-security.kubernetes.io/enforce", "restricted")
	}))
	env.Eventually(func() error {
		err := control.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "unrestricted"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "c"}}},
		}, client.DryRunAll)
		if err != nil && strings.Contains(err.Error(), "violates PodSecurity") {
			return nil
		}
		return errors.Join(err, errors.New("the restricted level is not enforced"))
	})
}

// Deployment waits for a Deployment of the control cluster.
func Deployment(env *sandboxtest.Env, namespace, name string) *appsv1.Deployment {
	env.T.Helper()
	deployment := &appsv1.Deployment{}
	env.Eventually(func() error {
		return env.Control.Client.Get(env.T.Context(), client.ObjectKey{Namespace: namespace, Name: name}, deployment)
	})
	return deployment
}

// RunController runs the Deployment that the controller's chart made in the Env's namespace.
func RunController(env *sandboxtest.Env) *sandbox.Scrubber {
	env.T.Helper()
	return env.Launch(Command(env, env.Namespace, Deployment(env, env.Namespace, "userdata-scrubber").Spec.Template))
}

// Command has the API server admit the pod, and returns its container as a
// command. Its kubeconfig has the token of the pod's ServiceAccount and no more.
func Command(env *sandboxtest.Env, namespace string, template corev1.PodTemplateSpec) sandbox.Command {
	env.T.Helper()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = namespace, "rendered"
	env.Must(env.Control.Client.Create(env.T.Context(), pod, client.DryRunAll))
	if automount := pod.Spec.AutomountServiceAccountToken; automount == nil || !*automount {
		env.T.Fatal("the pod would get no token")
	}
	account, err := env.Control.ServiceAccount(env.T.Context(), namespace, pod.Spec.ServiceAccountName)
	env.Must(err)
	proxy, err := env.NewProxy(env.Control, account)
	env.Must(err)
	env.T.Cleanup(func() { checkNothingRefused(env) })

	command := sandbox.Command{NoClusterFlags: true, Env: []string{"KUBECONFIG=" + proxy.Kubeconfig}}
	container := pod.Spec.Containers[0]
	relocate := mount(env, pod)
	expansions := map[string]string{"$$": "$"}
	for _, variable := range container.Env {
		if variable.ValueFrom != nil {
			variable.Value = map[string]string{"metadata.name": pod.Name, "metadata.namespace": namespace}[variable.ValueFrom.FieldRef.FieldPath]
		}
		expansions["$("+variable.Name+")"] = variable.Value
		command.Env = append(command.Env, variable.Name+"="+relocate.Replace(variable.Value))
	}
	for _, arg := range container.Args {
		command.Args = append(command.Args, relocate.Replace(reference.ReplaceAllStringFunc(arg, func(match string) string {
			if value, defined := expansions[match]; defined {
				return value
			}
			return match
		})))
	}
	return command
}

// reference matches what the kubelet expands in a container's arguments.
var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// checkNothingRefused catches a missing right that a retry or a fallback would hide.
func checkNothingRefused(env *sandboxtest.Env) {
	for _, process := range env.Processes() {
		if line := refusal.FindString(process.Output()); line != "" {
			env.T.Errorf("the rendered rights fall short: %s", line)
		}
	}
}

var refusal = regexp.MustCompile(`.*is forbidden: User.*`)

// mount writes the pod's projected volumes to folders, and returns how their paths change.
func mount(env *sandboxtest.Env, pod *corev1.Pod) *strings.Replacer {
	env.T.Helper()
	var paths []string
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		dir := env.T.TempDir()
		paths = append(paths, mount.MountPath, dir)
		for _, volume := range pod.Spec.Volumes {
			if volume.Name != mount.Name {
				continue
			}
			for name, content := range project(env, pod.Namespace, volume.Projected.Sources) {
				env.Must(os.WriteFile(filepath.Join(dir, name), bytes.ReplaceAll(content, []byte(mount.MountPath), []byte(dir)), 0o600))
			}
		}
	}
	return strings.NewReplacer(paths...)
}

// project waits, as the kubelet does, until every key that the sources name exists.
func project(env *sandboxtest.Env, namespace string, sources []corev1.VolumeProjection) map[string][]byte {
	env.T.Helper()
	ctx, api, files := env.T.Context(), env.Control.Clientset.CoreV1(), map[string][]byte{}
	for _, source := range sources {
		if source.ConfigMap != nil {
			configMap, err := api.ConfigMaps(namespace).Get(ctx, source.ConfigMap.Name, metav1.GetOptions{})
			env.Must(err)
			for key, value := range configMap.Data {
				files[key] = []byte(value)
			}
			continue
		}
		for _, item := range source.Secret.Items {
			env.Eventually(func() error {
				secret, err := api.Secrets(namespace).Get(ctx, source.Secret.Name, metav1.GetOptions{})
				if files[item.Path] = secret.Data[item.Key]; err == nil && files[item.Path] == nil {
					err = fmt.Errorf("the Secret %s has no key %s", secret.Name, item.Key)
				}
				return err
			})
		}
	}
	return files
}
