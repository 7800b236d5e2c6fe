package gcp

import (
	"encoding/json"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	clusterTag = "kubernetes-io-cluster-"
	roleTag    = "kubernetes-io-role-"

	maxProviderID = 400
)

// isName and isProject are strict because their texts become parts of URLs. They
// run a dozen times for each machine, where a regular expression took 3% of the CPU.
func isName(text string) bool { return isWord(text, "-") && text[0] >= 'a' }

// isProject allows a domain in front.
func isProject(text string) bool {
	if domain, id, found := strings.Cut(text, ":"); found {
		return isWord(domain, ".-") && isWord(id, "-")
	}
	return isWord(text, "-")
}

// isWord reports whether text is made of lower-case letters and digits, with those marks after the first.
func isWord(text, marks string) bool {
	for i, r := range text {
		if (r < 'a' || r > 'z') && (r < '0' || r > '9') && (i == 0 || !strings.ContainsRune(marks, r)) {
			return false
		}
	}
	return text != ""
}

// location is where a VM is.
type location struct{ project, zone, name string }

func parseProviderID(providerID string) (location, error) {
	if path, found := strings.CutPrefix(providerID, "gce://"); found && len(providerID) <= maxProviderID {
		// MCM writes three slashes, and the cloud-controller-manager two.
		parts := strings.Split(strings.TrimPrefix(path, "/"), "/")
		if len(parts) == 3 && isProject(parts[0]) && isName(parts[1]) && isName(parts[2]) {
			return location{parts[0], parts[1], parts[2]}, nil
		}
	}
	return location{}, cloud.Errorf(cloud.InvalidClass, "the provider ID %.100q is not of the form gce:///PROJECT/ZONE/NAME", providerID)
}

// target is a VM with what proves that it is a Machine's, and the metadata that its class declares.
type target struct {
	location
	Tags     []string
	Metadata []struct{ Key, Value string }
}

// parseRef also refuses a VM that MCM cannot have made for the Machine with credentials of that project.
func parseRef(ref cloud.Ref, project string) (t target, err error) {
	if t.location, err = parseProviderID(ref.ProviderID); err != nil {
		return target{}, err
	}
	switch {
	case json.Unmarshal(ref.Spec, &t) != nil:
		return target{}, cloud.Errorf(cloud.InvalidClass, "the class's providerSpec is not an object with lists of tags and metadata")
	case !slices.ContainsFunc(t.Tags, func(tag string) bool { return strings.Contains(tag, clusterTag) }):
		return target{}, cloud.Errorf(cloud.InvalidClass, "the class's providerSpec has no tag %sNAME, so nothing proves that the VM is this cluster's", clusterTag)
	case t.name != ref.Machine:
		return target{}, cloud.Errorf(cloud.IdentityMismatch, "the provider ID names the instance %s, not %q", t.name, ref.Machine)
	case t.project != project:
		return target{}, cloud.Errorf(cloud.IdentityMismatch, "the provider ID names the project %s, but the class's credentials are for %s", t.project, project)
	}
	return t, nil
}

// prove checks the network tags that MCM finds its VMs by. The name is proven by parseRef.
func (t target) prove(described *compute.Instance) error {
	for _, tag := range t.Tags {
		proves := strings.Contains(tag, clusterTag) || strings.Contains(tag, roleTag)
		if proves && (described.Tags == nil || !slices.Contains(described.Tags.Items, tag)) {
			return cloud.Errorf(cloud.IdentityMismatch, "instance %s lacks the class's network tag %.100q", t.name, tag)
		}
	}
	return nil
}

func (t target) declares(key, value string) bool {
	return slices.Contains(t.Metadata, struct{ Key, Value string }{key, value})
}
