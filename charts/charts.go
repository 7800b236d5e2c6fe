// Package charts embeds the controller's Helm chart, which the Gardener extension renders.
package charts

import "embed"

// ControllerPath is the chart's folder in Controller.
const ControllerPath = "userdata-scrubber"

// Controller holds the controller's chart.
//
//go:embed all:userdata-scrubber
var Controller embed.FS
