package record

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Workload names the owner of some pods, as in "shop/Deployment/web".
type Workload string

// Split returns its parts. A kind outside the API group apps ends in a dot and its group.
func (w Workload) Split() (namespace, kind, name string) {
	namespace, rest, _ := strings.Cut(string(w), "/")
	kind, name, _ = strings.Cut(rest, "/")
	return namespace, kind, name
}

func (w Workload) String() string {
	namespace, kind, name := w.Split()
	return kind + " " + namespace + "/" + name
}

// DrainProgress is what a drain must remember across a crash, and what other drains must know of it.
// It is replaced as a whole, and never changed in place.
type DrainProgress struct {
	// Workloads holds how many ready replicas each workload on the node had before the drain.
	Workloads map[Workload]int `json:"workloads,omitempty"`
	// Budgets holds how many of the node's ready pods each disruption budget covers, by namespace and name.
	Budgets map[string]int `json:"budgets,omitempty"`
	// Room lists the nodes on which the drain counts for room.
	Room []string `json:"room,omitempty"`
	// Tolerating lists the pods that tolerate our marks and were there before. Any other such pod has come back.
	Tolerating []types.UID `json:"tolerating,omitempty"`
	// NoRoomSince is since when a pod that needs room has had none.
	NoRoomSince time.Time `json:"noRoomSince,omitzero"`
}
