"""An npm registry and a Python index on loopback, with packages that are made on the spot."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.upstream.probing import PROBER

NODE_SERVER = """#!/usr/bin/env node
const answers = {
  initialize: {
    protocolVersion: "2025-11-25",
    capabilities: {tools: {}},
    serverInfo: {name: "tiny", version: "1"},
  },
  "tools/list": {tools: [{name: "arguments", inputSchema: {type: "object"}}]},
  "tools/call": {content: [{type: "text", text: JSON.stringify([MARK, ...process.argv.slice(2)])}]},
};
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method} = JSON.parse(line), result = answers[method];
  const reply = result ? {result} : {error: {code: -32601, message: "No such method"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...reply}));
});
"""


class Registry:
    """Each package is a server whose `arguments` tool gives its mark, then its arguments."""

    def __init__(self, folder):
        self.requests = 0
        self._pages, self._releases = {}, {}
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.requests += 1
                kind, body = registry._pages.get(self.path.replace("%2f", "/"), (None, b""))
                self.send_response(200 if kind else 404)
                self.send_header("content-type", kind or "text/plain")
                self.send_header("content-length", str(len(body)))
                self.send_header("cache-control", "no-store")
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "npm_config_registry": self._url,
            "npm_config_cache": str(folder / "npm"),
            "npm_config_update_notifier": "false",
            "UV_DEFAULT_INDEX": f"{self._url}/simple",
            "UV_CACHE_DIR": str(folder / "uv"),
            "NO_PROXY": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def publish_npm(self, name, version, *, mark=None, files=None, **fields):
        """Returns its integrity. Publishing a version again replaces it, hash and all."""
        manifest = {"name": name, "version": version, "bin": {"tiny": "server.js"}} | fields
        files = (files or {}) | {
            "package.json": json.dumps(manifest),
            "server.js": NODE_SERVER.replace("MARK", json.dumps(mark or version)),
        }
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
            for file, text in files.items():
                entry = tarfile.TarInfo(f"package/{file}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        path, content = f"/{name}/-/{version}.tgz", buffer.getvalue()
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()
        versions = self._releases.setdefault(("npm", name), {})
        versions[version] = manifest | {"dist": {"tarball": self._url + path, "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": max(versions)}, "versions": versions}
        self._pages[path] = "application/octet-stream", content
        self._pages[f"/{name}"] = "application/json", json.dumps(listing).encode()
        return integrity

    def publish_pypi(self, name, version, *, mark=None, files=None):
        about = f"{name}-{version}.dist-info"
        marking = f"sys.argv.insert(1, {mark or version!r})\n"
        files = (files or {}) | {
            f"{name}.py": PROBER.read_text() + marking,
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{about}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        }
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for file, text in files.items():
                archive.writestr(file, text)
            listed = [*files, f"{about}/RECORD"]
            archive.writestr(listed[-1], "".join(f"{file},,\n" for file in listed))
        wheel, content = f"{name}-{version}-py3-none-any.whl", buffer.getvalue()
        digest = hashlib.sha256(content).hexdigest()
        links = self._releases.setdefault(("pypi", name), {})
        links[version] = f'<a href="/{wheel}#sha256={digest}">{wheel}</a>'
        self._pages[f"/{wheel}"] = "application/octet-stream", content
        self._pages[f"/simple/{name}/"] = "text/html", "".join(links.values()).encode()
        return f"sha256:{digest}"
