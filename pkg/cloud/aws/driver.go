// Package aws reads EC2 instances, and changes their userdata while they are stopped.
package aws

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
)

const (
	provider = "AWS"
	// Slot is the one place where EC2 keeps userdata.
	Slot cloud.SlotName = "userData"

	clusterTag = "kubernetes.io/cluster/"
	roleTag    = "kubernetes.io/role/"
)

type driver struct {
	caller *cloud.Caller
	// endpoint is nil for the partition's own.
	endpoint *string
}

// New returns the driver. A non-empty endpoint serves both EC2 and STS, in every region.
func New(caller *cloud.Caller, endpoint string) cloud.Driver {
	d := &driver{caller: caller}
	if endpoint != "" {
		d.endpoint = &endpoint
	}
	return d
}

func (*driver) Provider() string { return provider }

func (*driver) MaxUserData() int { return 16 << 10 }

func (d *driver) Connect(secrets cloud.Secrets) (cloud.Client, error) {
	credentials, err := parseCredentials(secrets)
	if err != nil {
		return nil, err
	}
	return &client{
		driver:      d,
		credentials: credentials,
		account:     d.caller.Account(provider, credentials.account),
		regions:     map[string]*ec2.Client{},
		types:       map[types.InstanceType]*typeInfo{},
	}, nil
}

// SameInstance compares instance IDs only: MCM writes the region, and the Node has the zone.
func (*driver) SameInstance(ref cloud.Ref, nodeProviderID string) bool {
	machine, node := providerIDForm.FindStringSubmatch(ref.ProviderID), providerIDForm.FindStringSubmatch(nodeProviderID)
	return machine != nil && node != nil && machine[2] == node[2]
}

var (
	providerIDForm = regexp.MustCompile(`^aws:///(?:([a-z0-9-]*)/)?(i-[0-9a-f]{8,32})$`)
	// regionForm is strict because a region becomes part of a host name.
	regionForm = regexp.MustCompile(`^[a-z]{2,8}(?:-[a-z]{1,16}){1,3}-[0-9]{1,2}$`)
)

// location is where a VM is.
type location struct{ region, id string }

func parseProviderID(providerID string) (location, error) {
	parts := providerIDForm.FindStringSubmatch(providerID)
	if parts == nil || !regionForm.MatchString(parts[1]) {
		return location{}, cloud.Errorf(cloud.InvalidClass, "the provider ID %.100q is not of the form aws:///REGION/INSTANCE-ID", providerID)
	}
	return location{parts[1], parts[2]}, nil
}

// target is a VM with what proves that it is a Machine's.
type target struct {
	location
	machine string
	tagKeys []string
}

func parseRef(ref cloud.Ref) (target, error) {
	where, err := parseProviderID(ref.ProviderID)
	if err != nil {
		return target{}, err
	}
	var spec struct {
		Tags map[string]string `json:"tags"`
	}
	if json.Unmarshal(ref.Spec, &spec) != nil {
		return target{}, cloud.Errorf(cloud.InvalidClass, "the class's providerSpec is not an object whose tags are strings")
	}
	t := target{location: where, machine: ref.Machine}
	namesCluster := false
	for key := range spec.Tags {
		if strings.Contains(key, clusterTag) || strings.Contains(key, roleTag) {
			t.tagKeys = append(t.tagKeys, key)
			namesCluster = namesCluster || strings.Contains(key, clusterTag)
		}
	}
	if !namesCluster {
		return target{}, cloud.Errorf(cloud.InvalidClass, "the class's providerSpec has no tag %sNAME, so nothing proves that the VM is this cluster's", clusterTag)
	}
	slices.Sort(t.tagKeys)
	return t, nil
}

// prove checks the tags that MCM finds its VMs by. Like MCM, it compares only the value of Name.
func (t target) prove(tags []types.Tag) error {
	values := make(map[string]string, len(tags))
	for _, tag := range tags {
		values[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	if values["Name"] != t.machine {
		return cloud.Errorf(cloud.IdentityMismatch, "the Name tag of instance %s is not %q", t.id, t.machine)
	}
	for _, key := range t.tagKeys {
		if _, found := values[key]; !found {
			return cloud.Errorf(cloud.IdentityMismatch, "instance %s lacks the class's tag %.128q", t.id, key)
		}
	}
	return nil
}
