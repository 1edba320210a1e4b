"""As much of the Hub's API as the real client needs to push and pull, on loopback."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standInTokenThatMustNeverShow"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.private, self.blobs, self.commits = {}, {}, {}, []
        self.failures = {}  # From a part of a path to a status, or to None for a dropped connection.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def sha(self, repo):
        return hashlib.sha1(repr(sorted(self.repos[repo].items())).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle_any(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        for part, status in hub.failures.items():
            if part in path:
                return status and self.reply({"error": "as the test asked"}, status)
        if self.command == "PUT":
            hub.blobs[path.rpartition("/")[2]] = body
            return self.reply({})
        if path == "/api/validate-yaml":
            return self.reply({})
        if self.command == "POST" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials in Authorization header"}, 401)
        if path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked['organization'] or 'me'}/{asked['name']}"
            hub.repos.setdefault(repo, {})
            hub.private.setdefault(repo, bool(asked.get("private") or asked.get("visibility") == "private"))
            return self.reply({"url": f"{hub.url}/{repo}"})
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+?)(?:\.git)?(?:/([^/]+)(?:/([^/]+)/?(.*))?)?", path)
        if not match or match[1] not in hub.repos:
            return self.reply({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        return getattr(self, f"on_{match[2]}", self.on_model)(match[1], match[3], match[4], body)

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def on_model(self, repo, *_):
        siblings = [{"rfilename": name} for name in self.server.repos[repo]]
        self.reply(
            {"id": repo, "sha": self.server.sha(repo), "private": self.server.private[repo], "siblings": siblings}
        )

    def on_tree(self, repo, _, folder, __):
        files = [(name, data) for name, data in self.server.repos[repo].items() if name.startswith(folder)]
        self.reply([{"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()} for n, d in files])

    def on_preupload(self, repo, _, __, body):
        modes = {
            file["path"]: "lfs" if file["path"].endswith("safetensors") else "regular"
            for file in json.loads(body)["files"]
        }
        self.reply(
            {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}
        )

    def on_info(self, repo, _, __, body):
        objects = json.loads(body)["objects"]
        for item in objects:
            if item["oid"] not in self.server.blobs:
                item["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def on_commit(self, repo, revision, _, body):
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                self.server.repos[repo][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                self.server.repos[repo][line["value"]["path"]] = self.server.blobs[line["value"]["oid"]]
        sha, url, pull_request = self.server.sha(repo), f"{self.server.url}/{repo}", "create_pr=1" in self.path
        self.server.commits.append((repo, revision, pull_request))
        self.reply(
            {
                "commitUrl": f"{url}/commit/{sha}",
                "commitOid": sha,
                "pullRequestUrl": f"{url}/discussions/1" if pull_request else None,
            }
        )

    def on_resolve(self, repo, _, name, __):
        data, headers = self.server.repos[repo].get(name), {"X-Repo-Commit": self.server.sha(repo)}
        if data is None:
            return self.reply({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self.reply(data, 200, headers | {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'})
