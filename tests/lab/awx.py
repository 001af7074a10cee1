"""This module simulates AWX's REST API. It stores what it is given, and validates nothing."""

import json
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from .proxy import serving

_RELATED = "survey_spec create_approval_template"


class Awx:
    def __init__(self):
        self.objects, self.parts, self._ids = defaultdict(list), defaultdict(list), count(1)

    def add(self, kind, fields):
        url = f"/api/v2/{kind}/{(number := next(self._ids))}/"
        related = {name: f"{url}{name}/" for name in _RELATED.split()}
        obj = {**fields, "id": number, "type": kind[:-1], "url": url, "related": related}
        self.objects[kind].append(obj)
        return obj

    def named(self, kind, name):
        return next(obj for obj in self.objects[kind] if name in (obj.get("name"), obj.get("identifier")))

    def answer(self, method, path, body):
        kind, *rest = urlsplit(path).path.strip("/").split("/")[2:]
        if not rest:
            return (201, self.add(kind, body)) if method == "POST" else (200, _page(self._matching(kind, path)))
        obj = next((obj for obj in self.objects[kind] if str(obj["id"]) == rest[0]), None)
        if obj is None:
            return 404, {}
        if len(rest) == 1:
            obj.update(body)
            return 200, obj
        part = self.parts[obj["id"], rest[1]]
        if method == "GET":
            return 200, (part or [{}])[-1] if rest[1] == "survey_spec" else _page(part)
        part.append(body)
        if rest[1] == "create_approval_template":
            return 201, self.add("workflow_approval_templates", body)
        return (200 if rest[1] == "survey_spec" else 204), {}

    def _matching(self, kind, path):
        wanted = {key.removeprefix("or__"): value for key, value in parse_qsl(urlsplit(path).query)}
        objects = self.objects["job_templates" if kind == "unified_job_templates" else kind]
        return [obj for obj in objects if all(str(obj.get(key, value)) == value for key, value in wanted.items())]


def _page(results):
    return {"count": len(results), "next": None, "results": results}


@contextmanager
def stand_in():
    """Yield a simulated AWX and its URL."""
    awx = Awx()

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            status, content = awx.answer(self.command, self.path, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"" if status == 204 else json.dumps(content).encode())

        do_GET = do_POST = do_PATCH = reply

    with serving(Handler) as url:
        yield awx, url
