# A Shoot with one pool opted in. Add your provider's infrastructureConfig and controlPlaneConfig.
apiVersion: core.gardener.cloud/v1beta1
kind: Shoot
metadata:
  name: example
  namespace: garden-dev
spec:
  cloudProfile:
    name: aws
  credentialsBindingName: aws
  region: eu-west-1
  # Needed only where the landscape does not enable the extension for every shoot.
  extensions:
  - type: userdata-scrubber
  kubernetes:
    clusterAutoscaler:
      # A node keeps its userdata while it has one of these taints.
      startupTaints: [example.com/warming-up]
  networking:
    type: calico
    nodes: 10.250.0.0/16
  provider:
    type: aws
    workers:
    - name: general
      # Adding or changing these rolls no machine.
      annotations:
        userdata.machine.sapcloud.io/mode: enforce
        userdata.machine.sapcloud.io/restart-window: Mon-Fri 22:00-04:00 Europe/Berlin
      machine:
        type: m6i.large
      minimum: 2
      maximum: 5
      volume:
        size: 50Gi
      zones: [eu-west-1a]
    - name: databases
      machine:
        type: r6i.large
      minimum: 3
      maximum: 3
      volume:
        size: 50Gi
      zones: [eu-west-1a]
