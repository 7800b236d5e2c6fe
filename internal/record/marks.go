package record

import "encoding/json"

const (
	// Taint keeps pods off a restarting Node even where MCM undoes the cordon.
	// The prefix keeps it out of the autoscaler's node templates.
	Taint = "status-taint.cluster-autoscaler.kubernetes.io/userdata-scrubber"
	// MarksAnnotation is the Node annotation that holds Marks.
	MarksAnnotation = Prefix + "restarting"
	// WipeLabel is the Node label that the node wipe's DaemonSet selects.
	WipeLabel = Prefix + "wipe"
	// ScaleDownDisabled is the autoscaler's annotation that keeps it from removing a drained Node.
	ScaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	// ScaleDownDisabledByMCM is set where MCM will remove ScaleDownDisabled itself.
	ScaleDownDisabledByMCM = ScaleDownDisabled + "-by-mcm"
)

// Marks says what we changed on a Node. It is written in the same patch as
// those changes, so an undo needs nothing but the Node.
type Marks struct {
	Version int `json:"version"`
	// Cordoned is set while the cordon is ours.
	Cordoned bool `json:"cordoned"`
	// ScaleDownDisabled is the earlier value of that annotation, if it had one.
	ScaleDownDisabled *string `json:"scaleDownDisabled,omitempty"`
	// Excluded is set while the label that keeps load balancers off is ours, and ExcludeLabel is its earlier value, if it had one.
	Excluded     bool    `json:"excluded,omitempty"`
	ExcludeLabel *string `json:"excludeLabel,omitempty"`
}

// Encode returns the annotation's value.
func (m Marks) Encode() (string, error) {
	if m.Version = FirstVersion; m.Excluded {
		m.Version = Version // a reader of format 1 would leave the label on
	}
	data, err := json.Marshal(m)
	return string(data), err
}
