# A kubelet in a user namespace without cgroups, so it applies no resource limits.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
enableServer: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
# No image can be pulled again, and a full disk of this machine is no reason to evict.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: "0%"}
