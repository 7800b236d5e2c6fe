package gcpsim

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/userdata-scrubber/userdata-scrubber/pkg/cloud"
	"github.com/userdata-scrubber/userdata-scrubber/test/sim"
)

// firstID is past 2^63, as real IDs can be.
const firstID = 9_300_000_000_000_000_000

type item struct {
	Key   string  `json:"key"`
	Value *string `json:"value,omitempty"`
}

type instance struct {
	Settings
	name, id, project, zone string
	// items is replaced and never changed, so that replies can be written without the lock.
	items       []item
	fingerprint string
	power       cloud.Power
	startedAt   time.Time
	bootID      string
	stops       int
	ranAtBoot   string
	held        []*operation
}

func compareNames(a, b *instance) int { return strings.Compare(a.name, b.name) }

// ProviderSpec implements sim.Cloud.
func (c *Cloud) ProviderSpec(cluster string) []byte {
	return fmt.Appendf(nil, `{"canIpForward":true,"deletionProtection":false,"description":"Machine of Shoot %[1]s",`+
		`"disks":[{"autoDelete":true,"boot":true,"sizeGb":50,"type":"pd-balanced","image":"projects/images/global/images/gardenlinux"}],`+
		`"labels":{"k8s-cluster-name":%[1]q},"machineType":"n2-standard-2",`+
		`"metadata":[{"key":"block-project-ssh-keys","value":"TRUE"}],`+
		`"networkInterfaces":[{"subnetwork":"%[1]s-nodes","disableExternalIP":true}],`+
		`"scheduling":{"automaticRestart":true,"onHostMaintenance":"MIGRATE","preemptible":false},`+
		`"serviceAccounts":[{"email":"nodes@%[2]s.iam.gserviceaccount.com","scopes":["https://www.googleapis.com/auth/compute"]}],`+
		`"tags":[%[1]q,"kubernetes-io-cluster-%[1]s","kubernetes-io-role-node"],"region":"europe-west1","zone":%[3]q}`,
		cluster, DefaultProject, Zone)
}

// Create implements sim.Cloud.
func (c *Cloud) Create(name string, providerSpec, userData []byte) (sim.VM, error) {
	return c.CreateIn(DefaultProject, name, providerSpec, userData)
}

// CreateIn is Create in any project. Names are unique across projects.
func (c *Cloud) CreateIn(project, name string, providerSpec, userData []byte) (sim.VM, error) {
	var spec struct {
		Zone            string
		Tags            []string
		Metadata        []item
		ServiceAccounts []struct{ Email string }
	}
	if err := json.Unmarshal(providerSpec, &spec); err != nil {
		return sim.VM{}, fmt.Errorf("reading the providerSpec: %w", err)
	}
	payload := item{string(StartupScript), new(string(userData))}
	if strings.HasPrefix(*payload.Value, "#cloud-config") {
		payload.Key = string(UserData)
	}
	items := append([]item{payload}, spec.Metadata...)
	if err := checkItems(items); err != nil {
		return sim.VM{}, errors.New(err.message)
	}
	i := &instance{name: name, project: project, zone: spec.Zone}
	i.Tags, i.ServiceAccount = spec.Tags, len(spec.ServiceAccounts) > 0

	c.mu.Lock()
	if c.byName[name] != nil || spec.Zone == "" {
		c.mu.Unlock()
		return sim.VM{}, fmt.Errorf("the VM %s exists already, or has no zone", name)
	}
	c.setItems(i, items)
	i.id = strconv.FormatUint(firstID+c.serial, 10)
	c.byName[name], c.byID[i.id] = i, i
	c.boot(i)
	return c.unlockAndAnnounce(i), nil
}

func (c *Cloud) setItems(i *instance, items []item) {
	c.serial++
	i.items = items
	i.fingerprint = base64.URLEncoding.EncodeToString(binary.BigEndian.AppendUint64(nil, c.serial))
}

func (c *Cloud) setItem(i *instance, key string, value []byte) {
	items := slices.DeleteFunc(slices.Clone(i.items), func(it item) bool { return it.Key == key })
	if value != nil {
		items = append(items, item{key, new(string(value))})
	}
	c.setItems(i, items)
}

func (i *instance) value(key cloud.SlotName) (value string, set bool) {
	for _, it := range i.items {
		if it.Key == string(key) && it.Value != nil {
			return *it.Value, true
		}
	}
	return "", false
}

// boot picks the script as the guest agent does: an empty value counts as
// absent, and with no script of its own the VM runs the project's.
func (c *Cloud) boot(i *instance) {
	i.power, i.bootID, i.startedAt = cloud.Running, uuid.NewString(), time.Now()
	i.ranAtBoot, _ = i.value(StartupScript)
	if url, _ := i.value("startup-script-url"); i.ranAtBoot == "" && url == "" {
		i.ranAtBoot = c.project(i.project).script
	}
}

func (i *instance) export() sim.VM {
	path := i.project + "/" + i.zone + "/" + i.name
	vm := sim.VM{
		Name: i.name, MachineProviderID: "gce:///" + path, NodeProviderID: "gce://" + path, NodeName: i.name,
		Power: i.power, BootID: i.bootID, Stops: i.stops, UserData: map[cloud.SlotName][]byte{},
	}
	if i.ranAtBoot != "" {
		vm.RanAtBoot = []byte(i.ranAtBoot)
	}
	for _, slot := range []cloud.SlotName{StartupScript, UserData} {
		if value, set := i.value(slot); set {
			vm.UserData[slot] = []byte(value)
		}
	}
	return vm
}

func (c *Cloud) edit(name string, edit func(*instance)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.byName[name]; i != nil {
		edit(i)
	}
}

// power is edit for a change that the listeners hear of.
func (c *Cloud) power(name string, edit func(*instance)) {
	c.mu.Lock()
	if i := c.byName[name]; i != nil {
		edit(i)
		c.unlockAndAnnounce(i)
		return
	}
	c.mu.Unlock()
}

func (c *Cloud) unlockAndAnnounce(i *instance) sim.VM {
	vm, listeners := i.export(), c.listeners
	c.mu.Unlock()
	for _, listener := range listeners {
		listener(vm)
	}
	return vm
}
