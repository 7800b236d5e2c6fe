package view

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

const machineJSON = `{"metadata":{"name":"m","labels":{"name":"md","node":"n"},"annotations":{
	"Userdata.Machine.SapCloud.io/Mode":"enforce","machinepriority.machine.sapcloud.io":"1",
	"userdata.machine.sapcloud.io/record":"{\"version\":1,\"state\":\"Scrubbed\",\"instance\":\"earlier\"}"}},
	"spec":{"class":{"name":"c"},"providerID":"id","healthTimeout":"20m","nodeTemplate":{"metadata":{"labels":{"worker.gardener.cloud/pool":"p"}}}},
	"status":{"currentStatus":{"phase":"Running","preserveExpiryTime":null}}}`

func TestMachine(t *testing.T) {
	var decoded MachineJSON
	if err := json.Unmarshal([]byte(machineJSON), &decoded); err != nil {
		t.Fatal(err)
	}
	_, m := decoded.View(nil)
	if m.Pool() != "p" || m.HealthTimeout != 20*time.Minute || m.DeletionMark == "" || m.Preserved {
		t.Errorf("got %+v", m)
	}
	if got := m.Settings.Annotations(); !reflect.DeepEqual(got, map[string]string{"Userdata.Machine.SapCloud.io/Mode": "enforce"}) {
		t.Errorf("got settings %v", got)
	}
	if m.Record == nil || m.OwnRecord() != nil {
		t.Error("the record of an earlier VM must be read, and not count")
	}
}

func TestHeartbeatLeavesTheNodeEqual(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	before := NodeOf(node, "agent")
	node.ResourceVersion, node.Status.Conditions[0].LastHeartbeatTime = "2", metav1.Now()
	node.Status.Images = []corev1.ContainerImage{{Names: []string{"new"}}}
	if !reflect.DeepEqual(before, NodeOf(node, "agent")) {
		t.Error("a heartbeat changed the view")
	}
	if node.Status.Conditions[0].Status = corev1.ConditionUnknown; NodeOf(node, "agent").Ready {
		t.Error("an unknown node reads as Ready")
	}
}

func FuzzMachine(f *testing.F) {
	f.Add(machineJSON)
	f.Add(`{"metadata":{"annotations":{"userdata.machine.sapcloud.io/record":"["}},"spec":{"healthTimeout":"soon"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var decoded MachineJSON
		if json.Unmarshal([]byte(text), &decoded) != nil {
			return
		}
		meta, m := decoded.View(nil)
		if _, stored := meta.Annotations[record.Annotation]; stored != (m.Record != nil || m.RecordError != nil) {
			t.Errorf("a stored record was neither read nor refused: %+v", m)
		}
	})
}
