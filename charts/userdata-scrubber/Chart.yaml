apiVersion: v2
name: userdata-scrubber
description: Removes the provisioning userdata from machine-controller-manager's VMs once their nodes have bootstrapped
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [gardener, machine-controller-manager, userdata]
