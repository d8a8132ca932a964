"""Enough of the Hub, on the loopback address, for the real client to push to and download from."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.created, self.commits, self.files, self.refuses_commits = [], [], {}, False
        self.branches, self.is_read_only = {"main"}, False

    @property
    def revision(self):
        return f"{len(self.commits):040x}"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, value, status=200, **headers):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in (headers | {"Content-Length": len(body), "X-Repo-Commit": self.server.revision}).items():
            self.send_header(name.replace("_", "-"), text)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/repos/create":
            hub.created.append(json.loads(body))
            self.reply({"url": f"{hub.url}/me/{hub.created[-1]['name']}"})
        elif "/branch/" in self.path:
            hub.branches.add(self.path.rpartition("/")[2])
            self.reply({})
        elif "/preupload/" in self.path and self.path.rpartition("/")[2] not in hub.branches:
            self.reply({}, 404, X_Error_Code="RevisionNotFound")
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            self.reply({"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]})
        elif "/commit/" in self.path and hub.refuses_commits:
            self.reply({"error": "storage is full"}, 400)
        elif "/commit/" in self.path:
            header, *operations = (json.loads(line)["value"] for line in body.splitlines())
            hub.commits.append(header["summary"])
            for file in operations:
                if "content" in file:
                    hub.files[file["path"]] = base64.b64decode(file["content"])
                else:
                    del hub.files[file["path"]]
            self.reply({"commitUrl": f"{hub.url}/me/model/commit/{hub.revision}", "commitOid": hub.revision})
        else:
            self.reply({})

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        name = re.sub(r"^/me/[^/]+/resolve/[^/]+/", "", path)
        if path.endswith("/auth-check/write"):
            self.reply({}, 403 if self.server.is_read_only else 200)
        elif name in self.server.files:
            self.reply(self.server.files[name], ETag=hashlib.sha1(self.server.files[name]).hexdigest())
        elif re.search(r"/tree/[^/]+$", path):
            self.reply([{"type": "file", "path": n, "size": len(b), "oid": "0"} for n, b in self.server.files.items()])
        elif re.fullmatch(r"/api/models/me/[^/]+(/revision/.*)?", path):
            self.reply(
                {
                    "id": "me/model",
                    "sha": self.server.revision,
                    "siblings": [{"rfilename": n} for n in self.server.files],
                }
            )
        else:
            self.reply({}, 404, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET
