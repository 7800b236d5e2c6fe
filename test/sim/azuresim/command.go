package azuresim

import (
	"encoding/json"
	"net/http"
	"strings"
)

// maxOutput is how much of the end of each stream Azure returns.
const maxOutput = 4096

func (c *Cloud) runCommand(r request, m *machine) reply {
	var input struct {
		CommandID string   `json:"commandId"`
		Script    []string `json:"script"`
	}
	switch err := json.Unmarshal(r.body, &input); {
	case err != nil:
		return armError(http.StatusBadRequest, "InvalidRequestContent", "The body cannot be read: %v.", err)
	case input.CommandID != "RunShellScript":
		return armError(http.StatusNotFound, "NotFound", "Linux has no command '%s'.", input.CommandID)
	case m.ForbidExtensions:
		return armError(http.StatusConflict, "OperationNotAllowed", "Extension operations are disallowed on this VM.")
	case m.command.running():
		return armError(http.StatusConflict, "Conflict", "Another command is running.")
	}
	script, err := confine(strings.Join(input.Script, "\n"))
	if err != nil {
		return armError(http.StatusBadRequest, "SimulatorRefusedScript", "%v.", err)
	}

	m.etag++
	op := c.begin(m)
	m.command = op
	if m.Agent != AgentReady {
		op.doom = "VMAgentStatusCommunicationError"
	}
	c.later(c.options.CommandDelay, m.held, func() {
		var output object
		if op.doom == "" {
			// As on Azure, the script's exit code is lost.
			stdout, stderr := m.disk.run(c.closed, script)
			output = object{"value": []object{{
				"code": "ProvisioningState/succeeded", "level": "Info", "displayStatus": "Provisioning succeeded",
				"message": "Enable succeeded: \n[stdout]\n" + tail(stdout) + "\n[stderr]\n" + tail(stderr),
			}}}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if op.end(op.doom) {
			op.output = output
		}
	})
	url := c.pollURL(op, r.version())
	return reply{status: http.StatusAccepted, header: map[string]string{"Azure-AsyncOperation": url, "Location": url + "&monitor=true"}}
}

func tail(output string) string { return output[max(0, len(output)-maxOutput):] }
