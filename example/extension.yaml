# Registers the extension. Apply it to the cluster where gardener-operator runs,
# with REGISTRY replaced by where you pushed the images and the chart.
apiVersion: operator.gardener.cloud/v1alpha1
kind: Extension
metadata:
  name: userdata-scrubber
  annotations:
    security.gardener.cloud/pod-security-enforce: restricted
spec:
  resources:
  - kind: Extension
    type: userdata-scrubber
    # Nothing is deployed for a shoot until a pool, a class or a default opts in.
    autoEnable: [shoot]
    clusterCompatibility: [shoot]
    workerlessSupported: false
    # Keep these: the controller needs the shoot's API server to end a restart.
    lifecycle:
      reconcile: AfterKubeAPIServer
      delete: BeforeKubeAPIServer
      migrate: BeforeKubeAPIServer
  deployment:
    extension:
      helm:
        ociRepository:
          repository: REGISTRY/charts/gardener-extension-userdata-scrubber
          tag: 0.1.0
      values:
        image:
          repository: REGISTRY/gardener-extension-userdata-scrubber
        config:
          # Start with every shoot capped, and lift this once the dry runs look right.
          dryRun: true
          defaults:
          - providers: [aws, gcp, azure]
            shootSelector:
              matchLabels:
                stage: canary
            settings:
              mode: enforce
              restart-window: Mon-Fri 09:00-16:00 Europe/Berlin
          controller:
            image:
              repository: REGISTRY/userdata-scrubber
