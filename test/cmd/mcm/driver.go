package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"
)

// sandboxDriver is the URL of the process that holds the simulated clouds.
type sandboxDriver string

func (d sandboxDriver) CreateMachine(ctx context.Context, request *driver.CreateMachineRequest) (*driver.CreateMachineResponse, error) {
	return call[driver.CreateMachineResponse](ctx, d, "CreateMachine", request)
}

func (d sandboxDriver) DeleteMachine(ctx context.Context, request *driver.DeleteMachineRequest) (*driver.DeleteMachineResponse, error) {
	return call[driver.DeleteMachineResponse](ctx, d, "DeleteMachine", request)
}

func (d sandboxDriver) GetMachineStatus(ctx context.Context, request *driver.GetMachineStatusRequest) (*driver.GetMachineStatusResponse, error) {
	return call[driver.GetMachineStatusResponse](ctx, d, "GetMachineStatus", request)
}

func (d sandboxDriver) ListMachines(ctx context.Context, request *driver.ListMachinesRequest) (*driver.ListMachinesResponse, error) {
	return call[driver.ListMachinesResponse](ctx, d, "ListMachines", request)
}

func (sandboxDriver) InitializeMachine(context.Context, *driver.InitializeMachineRequest) (*driver.InitializeMachineResponse, error) {
	return nil, status.Error(codes.Unimplemented, "a simulated VM needs no initialization")
}

func (sandboxDriver) GetVolumeIDs(context.Context, *driver.GetVolumeIDsRequest) (*driver.GetVolumeIDsResponse, error) {
	return &driver.GetVolumeIDsResponse{}, nil
}

func call[Response, Request any](ctx context.Context, d sandboxDriver, method string, request Request) (*Response, error) {
	var response Response
	code, body, err := post(ctx, string(d)+"/"+method, request)
	switch {
	case err != nil:
		return nil, status.Error(codes.Unavailable, err.Error())
	case code == http.StatusNotFound:
		return nil, status.Error(codes.NotFound, "no such VM")
	case code != http.StatusOK:
		return nil, status.Error(codes.Internal, string(bytes.TrimSpace(body)))
	}
	return &response, json.Unmarshal(body, &response)
}

func post[Request any](ctx context.Context, url string, content Request) (code int, body []byte, err error) {
	if body, err = json.Marshal(content); err != nil {
		return 0, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = reply.Body.Close() }() // only read from
	body, err = io.ReadAll(reply.Body)
	return reply.StatusCode, body, err
}
