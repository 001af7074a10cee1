"""This module joins a test host to the lab's control plane, with the real kubelet and containerd."""

import ctypes
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..binaries import binary
from .images import BOX, fake_images
from .packages import PROGRAMS
from .roots import call

ADDRESS = "192.0.2.1"
# The host has no cgroup controllers, and its disk is an overlay already.
_CONTAINERD = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{BOX}"
  disable_cgroup = true
  disable_apparmor = true
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "native"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "featureGates": {"KubeletInUserNamespace": True, "KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
    "failSwapOn": False,
    "resolvConf": "",
    "clusterDNS": ["10.96.0.10"],
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "10Mi"},
}
# The kubelet would set these sysctls for the whole kernel, so private files are mounted over them.
_PREPARE = """\
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
    file=$(mktemp -p /run); echo "${setting#*=}" >"$file"; mount --bind "$file" "/proc/sys/${setting%=*}"
done
ln -sf /dev/null /dev/kmsg; mkdir -p /sys/module/firmware_class/parameters
touch /sys/module/firmware_class/parameters/path
"""
_UNIT = f"""\
[Unit]
After=containerd.service
[Service]
ExecStartPre=sh -e /etc/kubernetes/prepare
ExecStart=kubelet --config=/etc/kubernetes/kubelet --kubeconfig=/etc/kubernetes/kubeconfig --node-ip={ADDRESS}
[Install]
WantedBy=multi-user.target
"""


def join(machine, plane):
    host = machine.lab
    for command in ("link add eth0 type veth peer name eth1", f"addr add {ADDRESS}/24 dev eth0", "link set eth0 up"):
        call("ip", "-n", host.label, *command.split())
    _relay(host.network, plane.port)
    kubeconfig = json.loads(plane.kubeconfig("lab").read_text())
    kubeconfig["clusters"][0]["cluster"]["certificate-authority"] = "/etc/kubernetes/ca.crt"
    files = {
        "etc/containerd/config.toml": _CONTAINERD,
        "etc/cni/net.d/lab.conflist": json.dumps({"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "lab"}]}),
        "etc/kubernetes/ca.crt": plane.ca_file.read_text(),
        "etc/kubernetes/kubeconfig": json.dumps(kubeconfig),
        "etc/kubernetes/kubelet": json.dumps(_KUBELET),
        "etc/systemd/system/kubelet.service": _UNIT,
        "etc/kubernetes/prepare": _PREPARE,
    }
    programs = {"usr/local/bin/kubelet": binary("kubelet"), "usr/local/sbin/runc": PROGRAMS / "runc"}
    programs |= {f"usr/lib/cni/{name}": PROGRAMS / "cni" for name in ("lab", "loopback")}
    for name in (*files, *programs):
        (host.root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (host.root / name).write_text(text)
    for name, source in programs.items():
        shutil.copy(source, host.root / name)
    machine.run("systemctl restart containerd")
    load_images(machine, fake_images())
    machine.run("systemctl enable --now kubelet")


def load_images(machine, images):
    (machine.lab.root / "root/images.tar").write_bytes(images)
    machine.run("ctr -n k8s.io images import --snapshotter native /root/images.tar; rm /root/images.tar")


def _relay(network, port):
    """Forward the API server's port from the test host's loopback to this machine's."""

    def listen():
        # A namespace belongs to the thread, and the socket stays in it.
        with open(network) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return socket.create_server(("127.0.0.1", port))

    def pump(source, sink):
        with suppress(OSError), sink:
            while data := source.recv(1 << 16):
                sink.sendall(data)

    def serve(server):
        while True:
            inner, _ = server.accept()
            with suppress(OSError):
                outer = socket.create_connection(("127.0.0.1", port))
                for ends in ((inner, outer), (outer, inner)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with ThreadPoolExecutor(1) as pool:
        threading.Thread(target=serve, args=(pool.submit(listen).result(),), daemon=True).start()
