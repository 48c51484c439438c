# The image that you built from the Dockerfile, with its tag. Required.
image: ""
imagePullSecrets: []

# More than one node needs config.etcd.
replicas: 1

# Heatsink's configuration, as in docs/reference/configuration.md.
# The chart sets listen, http, data, node and drain, and adds the Service's names to http_hosts.
config: {}

# The Secret that holds the API token. Required, unless config.tokens names others.
token: {secret: "", key: token}

# Variables for ${NAME} in config, each from a Secret: REDIS_PASSWORD: {secret: redis, key: password}
secretEnv: {}

# Secrets to mount at /secrets/NAME, such as certificates.
secretFiles: []

# A stopping node serves on for delay seconds, and then has timeout seconds to finish its requests.
drain: {delay: 10, timeout: 10}

# Each node's volume, for its state.
storage: {size: 1Gi, className: ""}

resources:
  requests: {cpu: 500m, memory: 256Mi}

serviceMonitor:
  enabled: false
  labels: {}
  # A viewer's token. The default is the token above.
  token: {secret: "", key: token}
  # Needed with config.tls.http.
  tlsConfig: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
