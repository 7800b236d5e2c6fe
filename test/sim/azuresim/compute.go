package azuresim

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"strconv"
)

const (
	maxCustomData      = 65535
	maxEncodedUserData = 87384
)

func (m *machine) quotedETag() string { return strconv.Quote(strconv.Itoa(m.etag)) }

// render shows a VM as the API does: never with customData, and with userData only on request.
func (m *machine) render(version, expand string) object {
	state := m.ProvisioningState
	if m.update.running() || m.command.running() {
		state = "Updating"
	}
	properties := object{
		"vmId":              m.vmID,
		"provisioningState": state,
		"hardwareProfile":   object{"vmSize": "Standard_D4s_v5"},
		"osProfile": object{
			"computerName": m.name, "adminUsername": "core", "allowExtensionOperations": !m.ForbidExtensions,
			"linuxConfiguration": object{"provisionVMAgent": true},
		},
		"storageProfile": object{
			"osDisk":    object{"osType": "Linux", "name": m.name + "-os-disk", "createOption": "FromImage", "deleteOption": "Delete"},
			"dataDisks": []object{{"lun": 0, "name": m.name + "-data-disk", "createOption": "Attach", "toBeDetached": m.DetachingDisk}},
		},
	}
	switch {
	case expand == "userData" && len(m.userData) > 0:
		properties["userData"] = base64.StdEncoding.EncodeToString(m.userData)
	case expand == "instanceView":
		properties["instanceView"] = m.instanceView()
	}
	vm := object{
		"id": m.resourceID(m.spec.ResourceGroup), "name": m.name, "type": "Microsoft.Compute/virtualMachines",
		"location": m.spec.Location, "tags": maps.Clone(m.Tags), "properties": properties,
	}
	if version >= firstETagVersion && !m.OmitETag {
		vm["etag"] = m.quotedETag()
	}
	return vm
}

func (m *machine) instanceView() object {
	view := object{"statuses": []object{
		{"code": "ProvisioningState/succeeded", "level": "Info", "displayStatus": "Provisioning succeeded"},
		{"code": "PowerState/running", "level": "Info", "displayStatus": "VM running"},
	}}
	switch m.Agent {
	case AgentReady:
		view["vmAgent"] = object{"vmAgentVersion": "2.14.0.1", "statuses": []object{
			{"code": "ProvisioningState/succeeded", "level": "Info", "displayStatus": "Ready"},
		}}
	case AgentSilent:
		view["vmAgent"] = object{"vmAgentVersion": "Unknown", "statuses": []object{
			{"code": "ProvisioningState/Unavailable", "level": "Warning", "displayStatus": "Not Ready"},
		}}
	}
	return view
}

func (*Cloud) get(r request, m *machine) reply {
	expand := r.URL.Query().Get("$expand")
	if expand != "" && expand != "userData" && expand != "instanceView" {
		return armError(http.StatusBadRequest, "InvalidParameter", "'%s' cannot be expanded.", expand)
	}
	return reply{status: http.StatusOK, body: m.render(r.version(), expand)}
}

// change is the body of a PATCH or PUT.
type change struct {
	Tags       map[string]string `json:"tags"`
	Properties struct {
		UserData  *string `json:"userData"`
		OSProfile struct {
			CustomData *string `json:"customData"`
		} `json:"osProfile"`
	} `json:"properties"`
}

// put is an update that replaces the tags even if it names none. Creation is not simulated.
func (c *Cloud) put(r request, m *machine) reply { return c.apply(r, m, map[string]string{}) }

func (c *Cloud) update(r request, m *machine) reply { return c.apply(r, m, nil) }

func (c *Cloud) apply(r request, m *machine, defaultTags map[string]string) reply {
	body := change{Tags: defaultTags}
	if err := json.Unmarshal(r.body, &body); err != nil {
		return armError(http.StatusBadRequest, "InvalidRequestContent", "The body cannot be read: %v.", err)
	}
	match := r.Header.Get("If-Match")
	if r.version() >= firstETagVersion && match != "" && match != "*" && match != m.quotedETag() {
		return armError(http.StatusPreconditionFailed, "PreconditionFailed", "The etag %s is not the current one.", match)
	}
	if body.Properties.OSProfile.CustomData != nil {
		return armError(http.StatusConflict, "PropertyChangeNotAllowed", "Changing property 'osProfile.customData' is not allowed.")
	}
	userData := m.userData
	if encoded := body.Properties.UserData; encoded != nil {
		var err error
		if userData, err = base64.StdEncoding.DecodeString(*encoded); err != nil || len(*encoded) > maxEncodedUserData {
			// Errors may quote the request, so this one does.
			return armError(http.StatusBadRequest, "InvalidParameter", "userData must be base64 of at most %d characters: '%s'.", maxEncodedUserData, *encoded)
		}
	}

	m.etag++
	m.update.end(preempted)
	op := c.begin(m)
	m.update = op
	c.later(c.options.UpdateDelay, nil, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if op.end(op.doom) && op.failure == "" {
			m.userData, m.ProvisioningState = userData, succeeded
			if body.Tags != nil {
				m.Tags = body.Tags
			}
		}
	})
	return reply{
		status: http.StatusOK,
		header: map[string]string{"Azure-AsyncOperation": c.pollURL(op, r.version()), "ETag": m.quotedETag()},
		body:   m.render(r.version(), ""),
	}
}
