"""A stand-in for the Hub on loopback: as much of its API as uploading and downloading a repository takes."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_stand_in_token"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/validate-yaml":
            return self.reply({})
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            hub.files.setdefault(name, {})
            hub.is_private.setdefault(name, asked.get("visibility") == "private")
            return self.reply({"url": f"{hub.url}/{name}"})
        name, action = re.match(r"/api/models/(\w+/[\w-]+)/(\w+)/main", self.path).groups()
        if action == "preupload":
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply({"files": [plain | {"path": file["path"]} for file in json.loads(body)["files"]]})
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                hub.files[name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del hub.files[name][line["value"]["path"]]
        self.reply({"commitUrl": f"{hub.url}/{name}/commit/{self.commit(name)}", "commitOid": self.commit(name)})

    def do_GET(self):
        path = re.sub("^/api/models|^/api/datasets|^/datasets", "", unquote(urlsplit(self.path).path))
        name, action, file = re.match(r"/([^/]*/?[^/]*)/?([^/]*)/?[^/]*/?(.*)", path).groups()
        if (files := self.server.files.get(name)) is None:
            return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        headers = {"X-Repo-Commit": self.commit(name)}
        if action == "resolve" and file in files:
            return self.reply(files[file], headers=headers | {"ETag": hashlib.sha1(files[file]).hexdigest()})
        if file and action != "tree":
            return self.reply({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        if action == "tree":
            return self.reply(
                [
                    {"type": "file", "path": one, "size": len(files[one]), "oid": "0"}
                    for one in files
                    if one.startswith(file)
                ]
            )
        self.reply({"id": name, "sha": self.commit(name), "siblings": [{"rfilename": one} for one in files]})

    do_HEAD = do_GET

    def commit(self, name):
        return hashlib.sha1(b"".join(self.server.files[name].values())).hexdigest()

    def reply(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def stand_in_hub(home):
    """`files` holds each repository's contents. A process started with `variables` talks to no other Hub."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.url, hub.files, hub.is_private = f"http://127.0.0.1:{hub.server_port}", {}, {}
        hub.variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1"}
        hub.variables["HF_HUB_ETAG_TIMEOUT"] = "60"  # whatever the machine sets for its own Hub
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()
