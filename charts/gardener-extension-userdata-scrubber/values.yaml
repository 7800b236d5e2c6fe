image:
  # Set this to where you pushed the extension's image.
  repository: gardener-extension-userdata-scrubber
  # Empty means the chart's appVersion.
  tag: ""
  # A digest, as in sha256:..., wins over the tag.
  digest: ""
  # A whole reference, as in example.com/name:tag, wins over all three.
  ref: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Gardener's image vector overwrite. Its image named userdata-scrubber wins over config.controller.image.
imageVectorOverwrite: ""
# imageVectorOverwrite: |
#   images:
#   - name: userdata-scrubber
#     repository: example.com/mirror/userdata-scrubber

# debug, info or error; json or text.
logLevel: info
logFormat: json
# How many shoots are served at once.
maxConcurrentReconciles: 5

# In a seed, Gardener's high availability webhook makes this two, unless it is 0.
replicaCount: 1
priorityClassName: gardener-system-900

# The requests cover a seed of 250 shoots.
resources:
  requests:
    cpu: 20m
    memory: 128Mi

config:
  # Caps that hold for every shoot, whatever its pools say.
  dryRun: false
  forbidRestarts: false

  # The lowest layer of the opt-in. Each rule that matches a shoot applies; for each key the later one wins.
  defaults: []
  # - providers: [gcp]
  #   shootSelector:
  #     matchLabels: {stage: canary}
  #   settings: {mode: enforce}

  # Values of the userdata-scrubber chart, for every shoot.
  controller:
    image:
      # Set this to where you pushed the controller's image. Its tag defaults to this chart's appVersion.
      repository: userdata-scrubber
    # Carries out `guest-copies: wipe` with a pod on the node. The shoots' nodes must be able to pull the image.
    nodeWipe:
      enabled: false
