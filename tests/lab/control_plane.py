"""This module runs a real etcd, API server, controller manager and scheduler, on loopback and without root."""

import json
import os
import secrets
import socket
import subprocess
import sys
from base64 import b64encode
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .api import Api, Refused, eventually
from .binaries import binary

# The product acts as `gpufleet`, as `limited` with the permissions that a test grants, or as the operator's
# ServiceAccount. Only these users are audited.
OPERATOR = "system:serviceaccount:gpu-operator:gpufleet-operator"
_USERS = {"lab": "system:masters", "gpufleet": "system:masters", "limited": "limited"}
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    # A request is logged before it is served, so the log is complete once a client has its answer.
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "users": ["gpufleet", "limited", OPERATOR]}, {"level": "None"}],
}
# These trade memory for CPU. That suits a test's few nodes, but on a benchmark's thousands it takes over 20 GB.
_SINGLE_THREADED_GO_SETTINGS = {"GOMAXPROCS": "1", "GOGC": "400", "GODEBUG": "madvdontneed=0"}
# Nothing in the lab uses what these controllers manage, and most of them would react to every pod or node.
_UNUSED_CONTROLLERS = """endpoints endpointslice endpointslice-mirroring ephemeral-volume horizontal-pod-autoscaler
    persistentvolume-attach-detach persistentvolume-binder persistentvolume-expander persistentvolume-protection
    persistentvolumeclaim-protection replicationcontroller ttl validatingadmissionpolicy-status"""
# This makes a server die with the process that started it, even after kill -9. Option 1 is PR_SET_PDEATHSIG.
_TIED_TO_PARENT = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"
_port_reservations = []


def reserve_port():
    """Return a port that the kernel gives to no other process, for as long as this one runs.

    The socket stays bound and never listens. So connections are refused until a server binds the port, which needs
    SO_REUSEADDR. The servers of Go and Python set that.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    _port_reservations.append(reservation)
    return reservation.getsockname()[1]


def _as_pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _write_certificate(path):
    """Write a self-signed certificate and its key. The API server would make an RSA key, which slows each handshake."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lab")])
    hosts = [x509.DNSName(host) for host in ("localhost", "kubernetes", "kubernetes.default.svc")]
    hosts.append(x509.IPAddress(ip_address("127.0.0.1")))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    path.with_suffix(".key").write_bytes(_as_pem(key))


class ControlPlane:
    def __init__(self, directory, *, single_threaded=False):
        """Set `single_threaded` where several control planes share the cores, so that none spins on an idle one."""
        self.directory = directory
        self._go_settings = _SINGLE_THREADED_GO_SETTINGS if single_threaded else {}
        self._etcd_pool = urllib3.PoolManager(retries=False, timeout=60)
        self.tokens = {user: secrets.token_hex(16) for user in _USERS}
        self.ca_file = directory / "certs" / "apiserver.crt"
        self.audit_log = directory / "audit.log"
        self._etcd_port, self._peer_port, self.port = reserve_port(), reserve_port(), reserve_port()
        self.host = f"https://127.0.0.1:{self.port}"
        self.etcd = f"http://127.0.0.1:{self._etcd_port}"
        self._processes, self._flags = {}, {}

    def start(self):
        self.start_server()
        # The controllers run as an administrator, and their unused roles would slow every list of roles.
        self.erase(["clusterroles/system:controller:", "clusterrolebindings/system:controller:"])
        self.start_controllers()

    def start_server(self):
        self._write_configuration()
        etcd, peer = self.etcd, f"http://127.0.0.1:{self._peer_port}"
        self._spawn(
            "etcd",
            f"--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={self.port} --cert-dir=certs",
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16",
            "--token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged",
            "--service-account-issuer=lab --service-account-key-file=sa.key --service-account-signing-key-file=sa.key",
            "--runtime-config=resource.k8s.io/v1beta1=true,resource.k8s.io/v1beta2=true",
            "--audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-maxsize=0",
            # These features protect a busy server, and cost CPU on each request.
            "--enable-priority-and-fairness=false",
            "--feature-gates=ListFromCacheSnapshot=false,SizeBasedListCostEstimate=false,DetectCacheInconsistency=false",
        )
        eventually(self._is_ready, "the API server", timeout=180)

    def start_controllers(self, node_monitor_seconds=1):
        shared = (
            "--kubeconfig=lab.kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=1000 --kube-api-burst=1000"
        )
        # Simulated nodes send no heartbeats.
        self._spawn(
            "kube-controller-manager",
            shared,
            f"--node-monitor-grace-period=240h --node-monitor-period={node_monitor_seconds}s",
            f"--root-ca-file={self.ca_file}",
            "--controllers=*," + ",".join(f"-{name}-controller" for name in _UNUSED_CONTROLLERS.split()),
        )
        self._spawn("kube-scheduler", shared)
        api = self.api()
        eventually(lambda: self._check_alive() or api.get("ServiceAccount", "default", "default"), "controllers", 180)

    @property
    def processes(self):
        return list(self._processes.values())

    def stop(self, *names):
        """Kill the named servers, or all of them if none is named."""
        for process in map(self._processes.pop, names or [*reversed(self._processes)]):
            process.kill()
            process.wait()

    @contextmanager
    def outage(self):
        """Kill the API server, and start it again when the block ends."""
        self.stop("kube-apiserver")
        yield
        self._spawn("kube-apiserver", *self._flags["kube-apiserver"])
        eventually(self._is_ready, "the API server", timeout=180)

    def erase(self, prefixes):
        """Delete the objects whose etcd keys start with one of `prefixes`, in one transaction. Return their number.

        The API server tells its watchers of each deletion as usual, but no finalizer or grace period applies.
        """
        deletions = []
        for prefix in prefixes:
            start = f"/registry/{prefix}".encode()
            bounds = {"key": b64encode(start).decode(), "range_end": b64encode(start + b"\xff").decode()}
            deletions.append({"request_delete_range": bounds})
        reply = self._etcd_pool.request("POST", f"{self.etcd}/v3/kv/txn", json={"success": deletions})
        assert reply.status == 200, reply.data
        return sum(int(result["response_delete_range"].get("deleted", 0)) for result in reply.json()["responses"])

    def api(self, user="lab"):
        return Api(self.host, self.tokens[user], self.ca_file)

    def kubeconfig(self, user="gpufleet"):
        return self.directory / f"{user}.kubeconfig"

    def _spawn(self, name, *flags):
        self._flags[name] = flags
        command = [sys.executable, "-c", _TIED_TO_PARENT, binary(name), *" ".join(flags).split()]
        with open(self.directory / f"{name}.log", "wb") as log:
            self._processes[name] = subprocess.Popen(
                command,
                env=os.environ | self._go_settings,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _check_alive(self):
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} ended:\n{(self.directory / f'{name}.log').read_text()[-2000:]}")

    def _is_ready(self):
        self._check_alive()
        try:
            return self.api().request("GET", "/readyz")
        except (Refused, urllib3.exceptions.HTTPError):
            return False

    def _write_configuration(self):
        (self.directory / "sa.key").write_bytes(_as_pem(ec.generate_private_key(ec.SECP256R1())))
        _write_certificate(self.ca_file)
        (self.directory / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        rows = (f"{self.tokens[user]},{user},{user},{group}\n" for user, group in _USERS.items())
        (self.directory / "tokens.csv").write_text("".join(rows))
        for user, token in self.tokens.items():
            config = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [
                    {"name": "lab", "cluster": {"server": self.host, "certificate-authority": str(self.ca_file)}}
                ],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
                "current-context": "lab",
            }
            self.kubeconfig(user).write_text(json.dumps(config))
