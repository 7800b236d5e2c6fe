package extension

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	resourcesapi "github.com/gardener/gardener/pkg/apis/resources/v1alpha1"
	"github.com/gardener/gardener/pkg/resourcemanager/controller/garbagecollector/references"
	"github.com/gardener/gardener/pkg/utils/imagevector"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/userdata-scrubber/userdata-scrubber/internal/extension"
	"github.com/userdata-scrubber/userdata-scrubber/test/install/deploytest"
	"github.com/userdata-scrubber/userdata-scrubber/test/sandbox"
)

func TestBothChartsFollowGardenersChecklist(t *testing.T) {
	s := newShoot(t)
	s.startExtension("--set=config.controller.replicas=3")
	s.reconcile()
	s.Eventually(s.controllerIs(3))
	for namespace, name := range map[string]string{s.Namespace: extension.Type, extensionNamespace: extension.Name} {
		d := deploytest.Deployment(s.Env, namespace, name)
		if d.Labels[resourcesapi.HighAvailabilityConfigType] != resourcesapi.HighAvailabilityConfigTypeController || d.Spec.Template.Spec.TopologySpreadConstraints != nil {
			t.Errorf("%s does not leave its high availability to Gardener", name)
		}
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
		s.Eventually(func() error { return s.read(s.seed, budget) })
		if budget.Spec.MaxUnavailable.IntValue() != 1 || !labels.Equals(budget.Spec.Selector.MatchLabels, d.Spec.Selector.MatchLabels) {
			t.Errorf("the budget of %s is %+v", name, budget.Spec)
		}
	}
	if got := deploytest.Deployment(s.Env, s.Namespace, extension.Type).Annotations[resourcesapi.HighAvailabilityConfigReplicas]; got != "3" {
		t.Errorf("Gardener's webhook would set the replicas by %q", got)
	}
	own := deploytest.Deployment(s.Env, extensionNamespace, extension.Name)
	config := own.Spec.Template.Spec.Volumes[0].Projected.Sources[0].ConfigMap.Name
	if key := references.AnnotationKey(references.KindConfigMap, config); own.Annotations[key] != config || own.Spec.Template.Annotations[key] != config {
		t.Errorf("Gardener's garbage collector would delete the ConfigMap %s", config)
	}

	for entry, want := range map[string]string{
		"repository: example.com/mirror":                  "example.com/mirror:" + strings.Split(own.Spec.Template.Spec.Containers[0].Image, ":")[1],
		"repository: example.com/mirror, tag: sha256:abc": "example.com/mirror@sha256:abc",
		"ref: example.com/mirror:v2":                      "example.com/mirror:v2",
	} {
		s.startExtension(deploytest.ValuesFlag(s.Env, "imageVectorOverwrite: "+strconv.Quote(
			"images: [{name: other, ref: other}, {name: userdata-scrubber, "+entry+"}]")))
		s.Eventually(func() error {
			if got := deploytest.Deployment(s.Env, s.Namespace, extension.Type).Spec.Template.Spec.Containers[0].Image; got != want {
				return fmt.Errorf("with {%s} the image is %s, not %s", entry, got, want)
			}
			return nil
		})
	}
}

func TestTheExtensionStopsAtAMistakeThatWouldKeepTheOldPod(t *testing.T) {
	s := newShoot(t)
	for set, want := range map[string]string{
		"config.controller.extraArgs={--drain-timout=20m}":       "--drain-timout",
		"config.controller.resources.limits.memory=200MB":        "200MB",
		"config.controller.resources.limits.memory=8Mi":          "must be less than or equal to memory limit",
		"config.controller.podLabels.team=node operations":       "node operations",
		"config.controller.tolerations[0].operator=exists":       "exists",
		"imageVectorOverwrite=images: [name: userdata-scrubber]": imagevector.OverrideEnv,
	} {
		s.installExtension([]string{"--set=config.dryRun=true", "--set=" + set})
		if result := s.Wait(&sandbox.Scrubber{Process: s.launchExtension()}); result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: exit code %d and %q, not a refusal that names %q", set, result.Code, result.Stderr, want)
		}
	}
}

func TestTheExtensionLinksNoCloudSDK(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "../../cmd/"+extension.Name).Output()
	if err != nil {
		t.Fatal(err)
	}
	if driver := regexp.MustCompile(`userdata-scrubber/pkg/cloud/\w+`).Find(out); driver != nil {
		t.Errorf("the extension imports %s", driver)
	}
}
