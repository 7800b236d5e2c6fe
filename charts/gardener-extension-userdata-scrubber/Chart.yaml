apiVersion: v2
name: gardener-extension-userdata-scrubber
description: Runs userdata-scrubber in the control plane of each shoot that opts in
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [gardener, extension, userdata]
