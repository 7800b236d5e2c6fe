package azure

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	clusterTagPrefix = "kubernetes.io-cluster-"
	roleTagPrefix    = "kubernetes.io-role-"
)

var (
	machineIDPattern = regexp.MustCompile(`^(?i:azure):///([A-Za-z0-9 ]+)/([A-Za-z0-9][\w.-]*)$`)
	nodeIDPattern    = regexp.MustCompile(`(?i)^azure:///subscriptions/[^/]+/resourceGroups/([^/]+)/providers/Microsoft\.Compute/virtualMachines/([^/]+)$`)
	// groupPattern is Azure's rule, which also keeps a name from changing a URL's path.
	groupPattern = regexp.MustCompile(`^[\pL\pN_().-]*[\pL\pN_()-]$`)
)

// target is where a Machine's VM is, and the tags that it must have.
type target struct {
	cloud                 cloudName
	location, group, name string
	tags                  []string
}

func parseRef(ref cloud.Ref) (target, error) {
	id := machineIDPattern.FindStringSubmatch(ref.ProviderID)
	if id == nil || max(len(id[1]), len(id[2])) > 64 {
		return target{}, cloud.Errorf(cloud.InvalidClass, "the provider ID %.100q is not of the form azure:///LOCATION/NAME", ref.ProviderID)
	}
	var spec struct {
		ResourceGroup      string            `json:"resourceGroup"`
		Tags               map[string]string `json:"tags"`
		CloudConfiguration struct {
			Name string `json:"name"`
		} `json:"cloudConfiguration"`
	}
	if err := json.Unmarshal(ref.Spec, &spec); err != nil {
		return target{}, cloud.Errorf(cloud.InvalidClass, "the class's providerSpec cannot be read: %v", err)
	}
	t := target{
		cloud:    cmp.Or(cloudName(strings.ToLower(strings.TrimSpace(spec.CloudConfiguration.Name))), publicCloud),
		location: id[1],
		group:    strings.TrimSpace(spec.ResourceGroup),
		name:     id[2],
	}
	namesCluster := false
	for key := range spec.Tags {
		isCluster := strings.HasPrefix(key, clusterTagPrefix)
		if isCluster || strings.HasPrefix(key, roleTagPrefix) {
			t.tags = append(t.tags, key)
		}
		namesCluster = namesCluster || isCluster
	}
	slices.Sort(t.tags)

	switch _, known := clouds[t.cloud]; {
	case !known:
		return target{}, cloud.Errorf(cloud.InvalidClass, "the class's cloudConfiguration.name %.40q is not AzurePublic, AzureChina or AzureGovernment", spec.CloudConfiguration.Name)
	case !groupPattern.MatchString(t.group), len([]rune(t.group)) > 90:
		return target{}, cloud.Errorf(cloud.InvalidClass, "the class's resourceGroup %.100q is not the name of a resource group", t.group)
	case !namesCluster:
		return target{}, cloud.Errorf(cloud.InvalidClass, "the class has no tag %s*, so nothing proves that a VM is this cluster's", clusterTagPrefix)
	}
	return t, nil
}

// prove checks that vm is the target. Azure ignores case in all of these, and spaces in a location.
func (t target) prove(vm *armcompute.VirtualMachine) error {
	if !strings.EqualFold(value(vm.Name), t.name) ||
		!strings.EqualFold(strings.ReplaceAll(value(vm.Location), " ", ""), strings.ReplaceAll(t.location, " ", "")) {
		return cloud.Errorf(cloud.IdentityMismatch, "the VM %s is not the one in %s that the provider ID names", t.name, t.location)
	}
	has := make(map[string]bool, len(vm.Tags))
	for key := range vm.Tags {
		has[strings.ToLower(key)] = true
	}
	for _, key := range t.tags {
		if !has[strings.ToLower(key)] {
			return cloud.Errorf(cloud.IdentityMismatch, "the VM %s lacks the class's tag %.200q, so it may be another cluster's", t.name, key)
		}
	}
	return nil
}

// value reads an optional field of the SDK's.
func value[T any](p *T) T {
	if p == nil {
		var zero T
		return zero
	}
	return *p
}
