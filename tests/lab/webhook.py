"""This module is a mutating admission webhook on loopback, which the lab's API server calls."""

import base64
import json
import ssl
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from .api import eventually
from .proxy import serving

MIRROR = "mirror.example.com"


def _to_mirror(obj):
    if "template" in obj["spec"]:
        path, spec = "/spec/template/spec", obj["spec"]["template"]["spec"]
    else:
        path, spec = "/spec", obj["spec"]
    return [
        {
            "op": "replace",
            "path": f"{path}/{group}/{index}/image",
            "value": container["image"].replace("nvcr.io", MIRROR),
        }
        for group in ("initContainers", "containers")
        for index, container in enumerate(spec.get(group, []))
    ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        patch = base64.b64encode(json.dumps(_to_mirror(request["object"])).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        body = json.dumps({**review, "response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def mirroring_images(lab):
    """Point NVIDIA's images at a mirror in DaemonSets and pods, as a Kyverno policy does."""
    api, certificate = lab.api, lab.plane.ca_file
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    rule = {"apiGroups": ["", "apps"], "apiVersions": ["v1"], "resources": ["pods", "daemonsets"]}
    with serving(_Handler, context) as url:
        webhook = {
            "name": "mirror.example.com",
            "clientConfig": {"url": url, "caBundle": base64.b64encode(certificate.read_bytes()).decode()},
            "rules": [{**rule, "operations": ["CREATE", "UPDATE"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        api.create("MutatingWebhookConfiguration", "mirror", webhooks=[webhook])
        try:
            eventually(lambda: MIRROR in str(api.try_pod(image="nvcr.io/trial")), "the webhook to be called")
            yield
        finally:
            api.delete("MutatingWebhookConfiguration", "mirror")
            eventually(lambda: MIRROR not in str(api.try_pod(image="nvcr.io/trial")), "the webhook to go")
