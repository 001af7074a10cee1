"""A kubeconfig that works with kubectl works here, or is refused with the cause."""

import base64
import json
import os
import select
import socket
import ssl
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ...lab.proxy import serving
from ..support import Module


@pytest.fixture
def doctor(lab):
    return Module("fleet_info", lab)


@pytest.fixture
def config(lab):
    """Return a function that builds the lab's kubeconfig, with other cluster fields or another user."""

    def config(user=None, **cluster):
        content = json.loads(Path(lab.kubeconfig).read_text())
        content["clusters"][0]["cluster"] |= {name.replace("_", "-"): value for name, value in cluster.items()}
        content["users"][0]["user"] = user or content["users"][0]["user"]
        return content

    return config


def test_result_and_progress_name_the_context_and_the_server(lab, doctor):
    assert doctor()["cluster"] == {"context": "lab", "server": lab.plane.host}
    assert lab.plane.host in doctor.progress[0]
    assert "staging" in doctor.fails("InvalidInput", context="staging")["msg"]


def test_impersonation_gives_only_that_users_permissions(lab, doctor, config):
    token = {"token": lab.plane.tokens["gpufleet"]}

    assert 'User "nobody" cannot' in doctor.fails("AccessDenied", kubeconfig=config({**token, "as": "nobody"}))["msg"]
    extra = {"as-groups": ["system:masters"], "as-uid": "1", "as-user-extra": {"example.com/why": ["test"]}}
    assert doctor(kubeconfig=config({**token, "as": "nobody", **extra}))["healthy"]


def test_first_file_decides_the_current_context(lab, doctor, config, tmp_path):
    second = config() | {"current-context": "other"}
    for name, text in (("empty", ""), ("first", '{"current-context": "lab"}'), ("second", json.dumps(second))):
        (tmp_path / name).write_text(text)
    paths = os.pathsep.join(str(tmp_path / name) for name in ("absent", "empty", "first", "second"))

    assert doctor(kubeconfig=paths)["cluster"]["context"] == "lab"


def test_unverified_tls_gives_a_warning(doctor, config):
    (warning,) = doctor(kubeconfig=config(insecure_skip_tls_verify=True))["warnings"]

    assert doctor(validate_certs=False)["warnings"] == [warning]
    assert doctor()["warnings"] == []


def test_auth_provider_is_refused_if_the_kubernetes_package_is_older_than_37(lab, doctor, config, monkeypatch):
    monkeypatch.setattr("kubernetes.__version__", "36.0.2")
    provider = {"name": "oidc", "config": {"id-token": "s3cr3t"}}

    result = doctor.fails("InvalidInput", kubeconfig=config({"auth-provider": provider}))

    assert all(name in result["msg"] for name in ("package kubernetes", "36.0.2", "pip install 'kubernetes>=37.0'"))
    assert "s3cr3t" not in json.dumps(result)
    # Other credentials do not need the package.
    assert doctor()["healthy"]


class TestExecPlugin:
    @pytest.fixture
    def with_plugin(self, config, tmp_path):
        def with_plugin(code, command="./plugin"):
            (tmp_path / "plugin").write_text(f"#!{sys.executable}\nimport sys\n{code}")
            (tmp_path / "plugin").chmod(0o755)
            plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "installHint": "Get it."}
            (tmp_path / "config").write_text(json.dumps(config({"exec": plugin})))
            return str(tmp_path / "config")

        return with_plugin

    def test_short_lived_token_is_fetched_once(self, lab, doctor, with_plugin, tmp_path):
        expiry = f"{datetime.now(UTC) + timedelta(minutes=2):%Y-%m-%dT%H:%M:%SZ}"
        reply = json.dumps({"status": {"token": lab.plane.tokens["gpufleet"], "expirationTimestamp": expiry}})

        doctor(kubeconfig=with_plugin(f"open({str(tmp_path / 'runs')!r}, 'a').write('x'); print({reply!r})"))

        assert (tmp_path / "runs").read_text() == "x"

    @pytest.mark.parametrize(
        ("code", "command", "cause"),
        [
            ("", "no-such-plugin", "Get it."),
            ("sys.exit('the session has expired')", "./plugin", "the session has expired"),
            ("print('s3cr3t')", "./plugin", "ExecCredential"),
        ],
    )
    def test_failure_is_named_and_no_request_is_sent(self, lab, doctor, with_plugin, code, command, cause):
        message = doctor.fails("InvalidInput", kubeconfig=with_plugin(code, command))["msg"]

        assert (command in message, cause in message, "s3cr3t" in message) == (True, True, False)


@contextmanager
def socks_proxy(port):
    """Yield the URL of a SOCKS proxy and the host names requested from it. It sends all to `port` on loopback."""
    requested_hosts = []

    class Handler(StreamRequestHandler):
        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\x05\x00")
            requested_hosts.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2].decode())
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(ConnectionError):
                self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
                peers = {self.connection: server, server: self.connection}
                while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                    peers[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield f"socks5://127.0.0.1:{proxy.server_address[1]}", requested_hosts
        proxy.shutdown()


def test_socks_proxy_resolves_the_servers_name(lab, doctor, config, monkeypatch):
    with socks_proxy(lab.plane.port) as (url, requested_hosts):
        kubeconfig = config(server="https://api.invalid:6443", tls_server_name="kubernetes", proxy_url=url)
        assert doctor(kubeconfig=kubeconfig)["healthy"]
        monkeypatch.setitem(sys.modules, "socks", None)
        assert "PySocks" in doctor.fails("InvalidInput", kubeconfig=kubeconfig)["msg"]
    assert set(requested_hosts) == {"api.invalid"}


def issue_certificate(name, issuer=None):
    """Return a certificate and its key. As on MicroK8s, a CA has no keyUsage, and nothing has a key identifier."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder(
            issuer[0].subject if issuer else subject,
            subject,
            key.public_key(),
            1,
            now - timedelta(1),
            now + timedelta(1),
        )
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=False)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(issuer[1] if issuer else key, hashes.SHA256())
    )
    return certificate, key


def as_pem(certificate, key):
    plain = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(serialization.Encoding.PEM), key.private_bytes(*plain)


def test_old_ca_and_client_certificate_work_and_no_key_is_on_disk(doctor, config, tmp_path, monkeypatch):
    authority, scratch, seen = issue_certificate("ca"), tmp_path / "scratch", []
    scratch.mkdir()
    (tmp_path / "server.pem").write_bytes(b"".join(as_pem(*issue_certificate("server", authority))))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=as_pem(*authority)[0].decode())
    context.load_cert_chain(tmp_path / "server.pem")
    context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT

    class EmptyCluster(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.connection.getpeercert()["subject"][0][0][1], *scratch.iterdir()))
            self.send_error(404)

    def encoded(pair):
        return [base64.b64encode(part).decode() for part in as_pem(*pair)]

    user = dict(
        zip(("client-certificate-data", "client-key-data"), encoded(issue_certificate("me", authority)), strict=True)
    )
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with serving(EmptyCluster, context) as url:
        doctor(kubeconfig=config(user, server=url, certificate_authority_data=encoded(authority)[0]))

    assert set(seen) == {("me",)}
