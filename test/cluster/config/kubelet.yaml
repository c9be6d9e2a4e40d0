apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
tlsCertFile: {{.Inside}}/pki/{{.Node}}.crt
tlsPrivateKeyFile: {{.Inside}}/pki/{{.Node}}.key
authentication:
  x509:
    clientCAFile: {{.Inside}}/pki/ca.crt
maxPods: 250
kubeAPIQPS: 200
kubeAPIBurst: 400

# Tests soon see a volume's usage, health and new size.
syncFrequency: 5s
volumeStatsAggPeriod: 5s
featureGates:
  CSIVolumeHealth: true

# Each mount and each detach waits for kubelet to report which volumes it uses.
nodeStatusUpdateFrequency: 1s
nodeStatusReportFrequency: 5m

clusterDNS: [{{.DNS}}]
clusterDomain: cluster.local
resolvConf: "" # pods get nothing of the machine's resolver

# The node borrows the machine: take it as it is, and change nothing.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volume-plugins

# A collected image could not be pulled again, and the machine's disk is not the node's to free.
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: 0%
