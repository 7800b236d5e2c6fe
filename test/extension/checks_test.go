package extension

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	extensionsapi "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
)

// aWhile is how long a test watches for something that must not happen.
const aWhile = time.Second

func shootRights() client.Object {
	return &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "userdata-scrubber:kube-system"}}
}

func (s *shoot) read(c client.Reader, object client.Object) error {
	return c.Get(s.T.Context(), client.ObjectKeyFromObject(object), object)
}

func (s *shoot) isGone(c client.Reader, object client.Object) error {
	if err := s.read(c, object); !apierrors.IsNotFound(err) {
		return errors.Join(err, fmt.Errorf("%T %s still exists", object, object.GetName()))
	}
	return nil
}

func (s *shoot) deployment() *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: s.Named(extension.Type)}
}

func (s *shoot) accessSecret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: s.Named("shoot-access-" + extension.Type)}
}

func (s *shoot) object() *extensionsapi.Extension {
	s.T.Helper()
	ex := &extensionsapi.Extension{ObjectMeta: s.Named(extension.Type)}
	s.Must(s.read(s.seed, ex))
	return ex
}

// controllerIs checks that the controller has that many replicas, its access to the shoot and its rights there.
func (s *shoot) controllerIs(replicas int32) func() error {
	return func() error {
		d := s.deployment()
		if err := errors.Join(s.read(s.seed, d), s.read(s.seed, s.accessSecret()), s.read(s.Target.Client, shootRights())); err != nil {
			return err
		}
		if *d.Spec.Replicas != replicas {
			return fmt.Errorf("the controller has %d replicas, not %d", *d.Spec.Replicas, replicas)
		}
		return nil
	}
}

func (s *shoot) controllerIsGone() error {
	return errors.Join(s.isGone(s.seed, s.deployment()), s.isGone(s.seed, s.accessSecret()))
}

func (s *shoot) noResourceIsLeft() error {
	var list resourcesapi.ManagedResourceList
	if err := s.seed.List(s.T.Context(), &list, client.InNamespace(s.Namespace)); err != nil || len(list.Items) == 0 {
		return err
	}
	return fmt.Errorf("ManagedResource %s is left", list.Items[0].Name)
}

func (s *shoot) nothingIsDeployed() error {
	return errors.Join(s.controllerIsGone(), s.noResourceIsLeft(), s.isGone(s.Target.Client, shootRights()))
}

func (s *shoot) pausedIs(want bool) func() error {
	return func() error {
		if _, paused := deploytest.Ledger(s.Env).Pauses[extension.Holder]; paused != want {
			return fmt.Errorf("paused by the extension: %t, not %t", paused, want)
		}
		return nil
	}
}

func (s *shoot) argsInclude(want ...string) func() error {
	return func() error {
		args := deploytest.Deployment(s.Env, s.Namespace, extension.Type).Spec.Template.Spec.Containers[0].Args
		if slices.ContainsFunc(want, func(arg string) bool { return !slices.Contains(args, arg) }) {
			return fmt.Errorf("the controller's arguments %q lack one of %q", args, want)
		}
		return nil
	}
}

func (s *shoot) lastErrorHas(text string) func() error {
	return func() error {
		if last := s.object().Status.LastError; last == nil || !strings.Contains(last.Description, text) {
			return fmt.Errorf("the last error is %+v, which lacks %q", last, text)
		}
		return nil
	}
}
