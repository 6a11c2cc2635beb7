//! The defaults that depend on no other field.

use usher_core::json::Json::{Array, Bool, Int, Object as Map, String as Text};
use usher_core::json::Member;

pub const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// The paths and the values of the defaults of a type.
pub fn of(name: &str) -> &'static [Member<'static>] {
    match name {
        "core.v1.PodSpec" => &[
            ("dnsPolicy", Text("ClusterFirst")),
            ("restartPolicy", Text("Always")),
            ("schedulerName", Text("default-scheduler")),
            ("securityContext", Map(&[])),
            ("terminationGracePeriodSeconds", Int(30)),
        ],
        "core.v1.Pod" => &[("spec.enableServiceLinks", Bool(true))],
        "core.v1.Container" | "core.v1.EphemeralContainer" => &[
            ("terminationMessagePath", Text("/dev/termination-log")),
            ("terminationMessagePolicy", Text("File")),
        ],
        "core.v1.ContainerPort"
        | "core.v1.ServicePort"
        | "core.v1.EndpointPort"
        | "networking.v1.NetworkPolicyPort" => &[("protocol", Text("TCP"))],
        "core.v1.Probe" => &[
            ("timeoutSeconds", Int(1)),
            ("periodSeconds", Int(10)),
            ("successThreshold", Int(1)),
            ("failureThreshold", Int(3)),
        ],
        "core.v1.HTTPGetAction" => &[("path", Text("/")), ("scheme", Text("HTTP"))],
        "core.v1.GRPCAction" => &[("service", Text(""))],
        "core.v1.ObjectFieldSelector" => &[("apiVersion", Text("v1"))],
        "core.v1.FileKeySelector" => &[("optional", Bool(false))],
        "core.v1.SecretVolumeSource"
        | "core.v1.ConfigMapVolumeSource"
        | "core.v1.DownwardAPIVolumeSource"
        | "core.v1.ProjectedVolumeSource" => &[("defaultMode", Int(0o644))],
        "core.v1.ServiceAccountTokenProjection" => &[("expirationSeconds", Int(3600))],
        "core.v1.HostPathVolumeSource" => &[("type", Text(""))],
        "core.v1.ISCSIVolumeSource" | "core.v1.ISCSIPersistentVolumeSource" => {
            &[("iscsiInterface", Text("default"))]
        }
        "core.v1.RBDVolumeSource" | "core.v1.RBDPersistentVolumeSource" => &[
            ("pool", Text("rbd")),
            ("user", Text("admin")),
            ("keyring", Text("/etc/ceph/keyring")),
        ],
        "core.v1.ScaleIOVolumeSource" | "core.v1.ScaleIOPersistentVolumeSource" => {
            &[("storageMode", Text("ThinProvisioned")), ("fsType", Text("xfs"))]
        }
        "core.v1.AzureDiskVolumeSource" => &[
            ("cachingMode", Text("ReadWrite")),
            ("fsType", Text("ext4")),
            ("readOnly", Bool(false)),
            ("kind", Text("Shared")),
        ],
        "core.v1.Secret" => &[("type", Text("Opaque"))],
        "core.v1.ServiceSpec" => &[("type", Text("ClusterIP")), ("sessionAffinity", Text("None"))],
        "core.v1.Namespace" => &[("status.phase", Text("Active"))],
        "core.v1.PersistentVolume" => &[
            ("spec.persistentVolumeReclaimPolicy", Text("Retain")),
            ("spec.volumeMode", Text("Filesystem")),
            ("status.phase", Text("Pending")),
        ],
        "core.v1.PersistentVolumeClaim" => &[("status.phase", Text("Pending"))],
        "core.v1.PersistentVolumeClaimSpec" => &[("volumeMode", Text("Filesystem"))],
        "core.v1.ReplicationControllerSpec" | "apps.v1.ReplicaSetSpec" => &[("replicas", Int(1))],
        "apps.v1.DeploymentSpec" => &[
            ("replicas", Int(1)),
            ("revisionHistoryLimit", Int(10)),
            ("progressDeadlineSeconds", Int(600)),
        ],
        "apps.v1.DeploymentStrategy" | "apps.v1.DaemonSetUpdateStrategy" => {
            &[("type", Text("RollingUpdate"))]
        }
        "apps.v1.DaemonSetSpec" => &[("revisionHistoryLimit", Int(10))],
        "apps.v1.StatefulSetSpec" => &[
            ("replicas", Int(1)),
            ("revisionHistoryLimit", Int(10)),
            ("podManagementPolicy", Text("OrderedReady")),
            ("persistentVolumeClaimRetentionPolicy.whenDeleted", Text("Retain")),
            ("persistentVolumeClaimRetentionPolicy.whenScaled", Text("Retain")),
        ],
        "batch.v1.Job" => &[
            ("spec.completionMode", Text("NonIndexed")),
            ("spec.suspend", Bool(false)),
            ("spec.manualSelector", Bool(false)),
        ],
        "batch.v1.CronJobSpec" => &[
            ("concurrencyPolicy", Text("Allow")),
            ("suspend", Bool(false)),
            ("successfulJobsHistoryLimit", Int(3)),
            ("failedJobsHistoryLimit", Int(1)),
        ],
        "batch.v1.PodFailurePolicyOnPodConditionsPattern" => &[("status", Text("True"))],
        "autoscaling.v1.HorizontalPodAutoscalerSpec"
        | "autoscaling.v2.HorizontalPodAutoscalerSpec" => &[("minReplicas", Int(1))],
        "networking.v1.IngressClassParametersReference" => &[("scope", Text("Cluster"))],
        "discovery.v1.EndpointPort" => &[("name", Text("")), ("protocol", Text("TCP"))],
        "rbac.v1.RoleRef" => &[("apiGroup", Text(RBAC_GROUP))],
        "scheduling.v1.PriorityClass" => &[("preemptionPolicy", Text("PreemptLowerPriority"))],
        "storage.v1.StorageClass" => {
            &[("reclaimPolicy", Text("Delete")), ("volumeBindingMode", Text("Immediate"))]
        }
        "storage.v1.CSIDriverSpec" => &[
            ("attachRequired", Bool(true)),
            ("podInfoOnMount", Bool(false)),
            ("storageCapacity", Bool(false)),
            ("requiresRepublish", Bool(false)),
            ("seLinuxMount", Bool(false)),
            ("fsGroupPolicy", Text("ReadWriteOnceWithFSType")),
            ("volumeLifecycleModes", Array(&[Text("Persistent")])),
        ],
        "flowcontrol.v1.ExemptPriorityLevelConfiguration" => {
            &[("nominalConcurrencyShares", Int(0)), ("lendablePercent", Int(0))]
        }
        "flowcontrol.v1.LimitedPriorityLevelConfiguration" => {
            &[("nominalConcurrencyShares", Int(30)), ("lendablePercent", Int(0))]
        }
        "resource.v1.ExactDeviceRequest" | "resource.v1.DeviceSubRequest" => {
            &[("allocationMode", Text("ExactCount"))]
        }
        "resource.v1.DeviceToleration" => &[("operator", Text("Equal"))],
        "admissionregistration.v1.ValidatingWebhook" => &[
            ("failurePolicy", Text("Fail")),
            ("matchPolicy", Text("Equivalent")),
            ("namespaceSelector", Map(&[])),
            ("objectSelector", Map(&[])),
            ("timeoutSeconds", Int(10)),
        ],
        "admissionregistration.v1.MutatingWebhook" => &[
            ("failurePolicy", Text("Fail")),
            ("matchPolicy", Text("Equivalent")),
            ("namespaceSelector", Map(&[])),
            ("objectSelector", Map(&[])),
            ("timeoutSeconds", Int(10)),
            ("reinvocationPolicy", Text("Never")),
        ],
        "admissionregistration.v1.RuleWithOperations"
        | "admissionregistration.v1.NamedRuleWithOperations" => &[("scope", Text("*"))],
        "admissionregistration.v1.ServiceReference" => &[("port", Int(443))],
        "admissionregistration.v1.MatchResources" => &[
            ("matchPolicy", Text("Equivalent")),
            ("namespaceSelector", Map(&[])),
            ("objectSelector", Map(&[])),
        ],
        "admissionregistration.v1.ValidatingAdmissionPolicySpec"
        | "admissionregistration.v1.MutatingAdmissionPolicySpec" => {
            &[("failurePolicy", Text("Fail"))]
        }
        _ => &[],
    }
}
