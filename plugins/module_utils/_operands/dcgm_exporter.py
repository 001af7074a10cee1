"""The DCGM exporter, which serves GPU metrics to Prometheus."""

from __future__ import annotations

import posixpath

from .._api.cluster_policy import ClusterPolicySpec
from .._api.operands import METRICS_FILE, ServiceMonitor
from .._common.data import checksum, compact
from .._k8s.kinds import CLAIM
from .._k8s.objects import Manifest
from . import dcgm
from .base.containers import CREATE, FROM_HOST, NODE_NAME, Container, Env, Mount, config_files, env_of, host, true_if
from .base.daemon_set import daemon_set, deploy_label
from .base.gpu_access import all_gpus, stack_suffix
from .base.operand import Facts, Operand, WantedServiceAccount
from .base.resources import READ, RUN_PRIVILEGED, SCRAPE, container_port, rbac_objects, rule, service, service_monitors

_NAME = "nvidia-dcgm-exporter"
_PORT = 9400
_PORT_NAME = "gpu-metrics"
_CUSTOM_METRICS = f"/etc/dcgm-exporter/{METRICS_FILE}"
_POD_LABELS = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS"
_POD_UID = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID"
_DRA = "KUBERNETES_ENABLE_DRA"
_ENGINE = "DCGM_REMOTE_HOSTENGINE_INFO"


def dcgm_exporter(spec: ClusterPolicySpec, facts: Facts) -> Operand:
    section, name, env = spec.dcgm_exporter, _NAME + stack_suffix(facts), _env(spec, facts)
    gpus = all_gpus(spec, facts, f"{_NAME}-admin", name, host("/run/nvidia", propagation=FROM_HOST))
    reads_pods = any(str(env[switch]).lower() == "true" for switch in (_POD_LABELS, _POD_UID, _DRA))
    cluster = [rule("", "pods", READ)] if reads_pods else []
    cluster += [rule(CLAIM.group, "resourceslices", READ)] if facts.dra_version else []
    # With this variable the exporter fetches its metric list from the API, once, as namespace:name.
    namespace, _, fetched = str(env.get("DCGM_EXPORTER_CONFIGMAP_DATA", "")).partition(":")
    if namespace == facts.namespace:
        env = {**env, "GPUFLEET_METRICS_CHECKSUM": checksum(facts.config_maps.get(fetched))}
    healthy = {"httpGet": {"path": "/health", "port": _PORT}, "initialDelaySeconds": 45}
    main = Container(
        name,
        section,
        args=section.args,
        env=env,
        mounts=_mounts(spec, facts),
        resources=section.resources,
        claim=gpus.claim,
        more={
            "ports": container_port("metrics", _PORT),
            "livenessProbe": {**healthy, "periodSeconds": 5},
            "readinessProbe": healthy,
        },
    )
    return Operand(
        "dcgm-exporter",
        [
            *rbac_objects(name, facts, local=[RUN_PRIVILEGED, rule("", "configmaps", "get list"), *gpus.rules]),
            *rbac_objects(f"{name}-read-pods", facts, cluster=cluster),
            *gpus.objects,
            service(name, facts, _PORT_NAME, _PORT, SCRAPE, **section.service.dump()),
            *_monitors(name, section.service_monitor, facts),
            daemon_set(
                name,
                spec,
                facts,
                section,
                nodes=deploy_label(name.removeprefix("nvidia-")),
                annotations=section.annotations,
                init=gpus.init,
                containers=[main],
                # localhost means an engine that runs on the host.
                host_network=str(env[_ENGINE]).startswith("localhost"),
                hostPID=section.host_pid or None,
                automountServiceAccountToken=reads_pods or bool(fetched),
                **gpus.pod,
            ),
        ],
        [WantedServiceAccount.chosen("dcgmExporter", section.service_account, name)],
        enabled=section.enabled,
    )


def _env(spec: ClusterPolicySpec, facts: Facts) -> Env:
    section = spec.dcgm_exporter
    jobs = section.hpc_job_mapping
    return {
        "DCGM_EXPORTER_LISTEN": f":{_PORT}",
        "DCGM_EXPORTER_KUBERNETES": "true",
        "DCGM_EXPORTER_COLLECTORS": (
            _CUSTOM_METRICS if section.config.name else "/etc/dcgm-exporter/dcp-metrics-included.csv"
        ),
        "NODE_NAME": NODE_NAME,
        _ENGINE: dcgm.address(facts) if spec.dcgm.enabled else None,
        _DRA: true_if(facts.dra_version),
        _POD_LABELS: true_if(section.enable_pod_labels),
        _POD_UID: true_if(section.enable_pod_uid),
        "DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX": ",".join(section.pod_label_allowlist_regex) or None,
        "DCGM_HPC_JOB_MAPPING_DIR": jobs.directory if jobs.enabled else None,
        **env_of(section.env),
    }


def _mounts(spec: ClusterPolicySpec, facts: Facts) -> list[Mount]:
    section = spec.dcgm_exporter
    pod_resources = posixpath.join(spec.host_paths.kubelet_root_dir, "pod-resources")
    mounts = [host(pod_resources, "/var/lib/kubelet/pod-resources", read_only=True)]
    if section.hpc_job_mapping.enabled:
        mounts.append(host(section.hpc_job_mapping.directory, kind=CREATE, read_only=True))
    if name := section.config.name:
        mounts += config_files(name, facts.config_maps.get(name, {}), {METRICS_FILE: _CUSTOM_METRICS})
    return mounts


def _monitors(name: str, monitor: ServiceMonitor, facts: Facts) -> list[Manifest]:
    endpoint = compact(
        port=_PORT_NAME,
        interval=monitor.interval,
        scrapeTimeout=monitor.scrape_timeout,
        honorLabels=monitor.honor_labels,
        relabelings=[relabeling.dump() for relabeling in monitor.relabelings],
    )
    return service_monitors(name, facts, "app", endpoint, monitor.additional_labels) if monitor.enabled else []
