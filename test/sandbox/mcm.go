package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// startMCM runs MCM's manager and its machine controller, whose driver calls back to this process.
func (e *Env) startMCM() error {
	program, err := Build("./test/cmd/mcm")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	serveDriver(mux, "CreateMachine", e.createMachine)
	serveDriver(mux, "GetMachineStatus", e.machineStatus)
	serveDriver(mux, "DeleteMachine", e.deleteMachine)
	serveDriver(mux, "ListMachines", e.listMachines)
	server := httptest.NewServer(mux)
	e.onClose(server.Close)
	for _, args := range [][]string{
		{"manager"},
		append([]string{"provider", "--driver=" + server.URL, "--concurrent-syncs=10", "--machine-drain-timeout=10s"}, e.options.MCMFlags...),
	} {
		address, err := FreeAddress()
		if err != nil {
			return err
		}
		cmd := exec.Command(program, append(args,
			"--control-kubeconfig="+e.Control.Kubeconfig, "--target-kubeconfig="+e.Target.Kubeconfig, "--namespace="+e.Namespace,
			"--address="+loopback, "--port="+portOf(address), "--leader-elect=false", "--v=2",
		)...)
		cmd.Env = e.Environ()
		process, err := StartProcess(cmd)
		if err != nil {
			return err
		}
		e.mcm = append(e.mcm, process)
	}
	return nil
}

// MCMProcesses returns MCM's manager and machine controller, for their logs.
func (e *Env) MCMProcesses() []*Process { return slices.Clone(e.mcm) }

// NudgeMCM has MCM check the machine's health timeout within seconds, not at its next minute.
func (m *Machine) NudgeMCM(ctx context.Context) error {
	const kind = "SandboxNudge"
	return UpdateStatus(ctx, m.env.Target.Client, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.NodeName}}, func(node *corev1.Node) {
		status := corev1.ConditionTrue
		if conditionOf(node, kind) == status {
			status = corev1.ConditionFalse
		}
		setCondition(node, kind, status, "Nudged")
	})
}

// serveDriver serves one method of the driver. A nil response means that there is no such VM.
func serveDriver[Request, Response any](mux *http.ServeMux, method string, handle func(Request) (*Response, error)) {
	mux.HandleFunc("POST /"+method, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		var response *Response
		err := json.NewDecoder(r.Body).Decode(&request)
		if err == nil {
			response, err = handle(request)
		}
		switch {
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		case response == nil:
			http.NotFound(w, r)
		default:
			_ = json.NewEncoder(w).Encode(response) // MCM may be gone
		}
	})
}

func (e *Env) createMachine(request driver.CreateMachineRequest) (*driver.CreateMachineResponse, error) {
	e.mu.Lock()
	labels := request.Machine.Spec.NodeTemplateSpec.Labels
	pool := e.pools[labels[PoolLabel]+labels[corev1.LabelTopologyZone]]
	e.mu.Unlock()
	if pool == nil {
		return nil, fmt.Errorf("the node template's label %s names no pool of the sandbox", PoolLabel)
	}
	m, err := pool.createVM(request.Machine, pool.born.Add(1), request.MachineClass.ProviderSpec.Raw, request.Secret.Data["userData"])
	if err != nil {
		return nil, err
	}
	(&kubelet{Machine: m}).start()
	return &driver.CreateMachineResponse{ProviderID: m.VM().MachineProviderID, NodeName: m.NodeName}, nil
}

func (e *Env) machineStatus(request driver.GetMachineStatusRequest) (*driver.GetMachineStatusResponse, error) {
	m := e.Machine(request.Machine.Name)
	if m == nil || m.gone() {
		return nil, nil
	}
	return &driver.GetMachineStatusResponse{ProviderID: m.VM().MachineProviderID, NodeName: m.NodeName}, nil
}

func (e *Env) deleteMachine(request driver.DeleteMachineRequest) (*driver.DeleteMachineResponse, error) {
	if m := e.Machine(request.Machine.Name); m != nil {
		m.Pool.Cloud.Delete(m.Name)
	}
	return &driver.DeleteMachineResponse{}, nil
}

func (e *Env) listMachines(request driver.ListMachinesRequest) (*driver.ListMachinesResponse, error) {
	names := map[string]string{}
	for _, m := range e.Machines() {
		if m.Pool.Cloud.Provider() == request.MachineClass.Provider && !m.gone() {
			names[m.VM().MachineProviderID] = m.Name
		}
	}
	return &driver.ListMachinesResponse{MachineList: names}, nil
}
