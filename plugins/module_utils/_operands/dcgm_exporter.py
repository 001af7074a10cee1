"""This module builds the DCGM exporter, which serves GPU metrics to Prometheus."""

from __future__ import annotations

import posixpath

from .._api import image_versions as versions
from .._api.cluster_policy import ClusterPolicySpec
from .._api.operands import METRICS_FILE, ServiceMonitor
from .._common.data import checksum, compact
from .._k8s.kinds import CLAIM
from .._k8s.objects import Manifest
from . import dcgm
from .base.containers import (
    DIRECTORY_OR_CREATE,
    HOST_TO_CONTAINER,
    NODE_NAME,
    Container,
    Env,
    Mount,
    config_map_file_mounts,
    env_of,
    host_path,
    true_if,
)
from .base.daemon_set import daemon_set, deploy_label
from .base.gpu_access import access_to_all_gpus, dra_suffix
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import (
    READ,
    RUN_PRIVILEGED,
    SCRAPE_ANNOTATIONS,
    container_port,
    rbac_objects,
    rule,
    service,
    service_monitors,
)

_NAME = "nvidia-dcgm-exporter"
_PORT = 9400
_PORT_NAME = "gpu-metrics"
_CUSTOM_METRICS_PATH = f"/etc/dcgm-exporter/{METRICS_FILE}"
_POD_LABELS_ENV = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS"
_POD_UID_ENV = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID"
_DRA_ENV = "KUBERNETES_ENABLE_DRA"
_HOST_ENGINE_ENV = "DCGM_REMOTE_HOSTENGINE_INFO"


def dcgm_exporter(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section = spec.dcgm_exporter
    name = _NAME + dra_suffix(facts)
    env = _env(spec, facts)
    gpu_access = access_to_all_gpus(
        spec, facts, f"{_NAME}-admin", name, host_path("/run/nvidia", propagation=HOST_TO_CONTAINER)
    )
    reads_pods = any(str(env[variable]).lower() == "true" for variable in (_POD_LABELS_ENV, _POD_UID_ENV, _DRA_ENV))
    cluster_rules = []
    if reads_pods:
        cluster_rules.append(rule("", "pods", READ))
    if facts.dra_version:
        cluster_rules.append(rule(CLAIM.group, "resourceslices", READ))
    # This variable names a ConfigMap of metrics as namespace:name. The exporter reads it from the API only at startup.
    namespace, _, metrics_config_map = str(env.get("DCGM_EXPORTER_CONFIGMAP_DATA", "")).partition(":")
    if namespace == facts.namespace:
        env = {**env, "GPUFLEET_METRICS_CHECKSUM": checksum(facts.config_maps.get(metrics_config_map))}
    health_probe = {"httpGet": {"path": "/health", "port": _PORT}, "initialDelaySeconds": 45}
    # An older exporter is unhealthy until it has collected metrics, which may take longer than the probe allows.
    starts_unhealthy = versions.predates(section.reference, versions.EXPORTER_IS_HEALTHY_WITHOUT_METRICS)
    main_container = Container(
        name,
        section,
        args=section.args,
        env=env,
        mounts=_mounts(spec, facts),
        resources=section.resources,
        claim=gpu_access.claim,
        extra_fields={
            "ports": container_port("metrics", _PORT),
            "livenessProbe": None if starts_unhealthy else {**health_probe, "periodSeconds": 5},
            "readinessProbe": health_probe,
        },
    )
    return Operand(
        "dcgm-exporter",
        [
            *rbac_objects(
                name, facts, role_rules=[RUN_PRIVILEGED, rule("", "configmaps", "get list"), *gpu_access.rules]
            ),
            *rbac_objects(f"{name}-read-pods", facts, cluster_rules=cluster_rules),
            *gpu_access.objects,
            service(name, facts, _PORT_NAME, _PORT, SCRAPE_ANNOTATIONS, **section.service.dump()),
            *_service_monitors(name, section.service_monitor, facts),
            daemon_set(
                name,
                spec,
                facts,
                section,
                node_selector=deploy_label(name.removeprefix("nvidia-")),
                annotations=section.annotations,
                init_containers=gpu_access.init_containers,
                containers=[main_container],
                # A host engine on localhost runs on the node itself.
                host_network=str(env[_HOST_ENGINE_ENV]).startswith("localhost"),
                hostPID=section.host_pid or None,
                automountServiceAccountToken=reads_pods or bool(metrics_config_map),
                **gpu_access.daemon_set_args,
            ),
        ],
        [WantedServiceAccount.from_spec("dcgmExporter", section.service_account, name)],
        enabled=section.enabled,
    )


def _env(spec: ClusterPolicySpec, facts: Facts) -> Env:
    section = spec.dcgm_exporter
    job_mapping = section.hpc_job_mapping
    return {
        "DCGM_EXPORTER_LISTEN": f":{_PORT}",
        "DCGM_EXPORTER_KUBERNETES": "true",
        "DCGM_EXPORTER_COLLECTORS": (
            _CUSTOM_METRICS_PATH if section.config.name else "/etc/dcgm-exporter/dcp-metrics-included.csv"
        ),
        "NODE_NAME": NODE_NAME,
        _HOST_ENGINE_ENV: dcgm.host_engine_address(facts) if spec.dcgm.enabled else None,
        _DRA_ENV: true_if(facts.dra_version),
        _POD_LABELS_ENV: true_if(section.enable_pod_labels),
        _POD_UID_ENV: true_if(section.enable_pod_uid),
        "DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX": ",".join(section.pod_label_allowlist_regex) or None,
        "DCGM_HPC_JOB_MAPPING_DIR": job_mapping.directory if job_mapping.enabled else None,
        **env_of(section.env),
    }


def _mounts(spec: ClusterPolicySpec, facts: Facts) -> list[Mount]:
    section = spec.dcgm_exporter
    pod_resources = posixpath.join(spec.host_paths.kubelet_root_dir, "pod-resources")
    mounts = [host_path(pod_resources, "/var/lib/kubelet/pod-resources", read_only=True)]
    if section.hpc_job_mapping.enabled:
        mounts.append(host_path(section.hpc_job_mapping.directory, path_type=DIRECTORY_OR_CREATE, read_only=True))
    if name := section.config.name:
        mounts += config_map_file_mounts(name, facts.config_maps.get(name, {}), {METRICS_FILE: _CUSTOM_METRICS_PATH})
    return mounts


def _service_monitors(name: str, monitor: ServiceMonitor, facts: Facts) -> list[Manifest]:
    endpoint = compact(
        port=_PORT_NAME,
        interval=monitor.interval,
        scrapeTimeout=monitor.scrape_timeout,
        honorLabels=monitor.honor_labels,
        relabelings=[relabeling.dump() for relabeling in monitor.relabelings],
    )
    return service_monitors(name, facts, "app", endpoint, monitor.additional_labels) if monitor.enabled else []
