"""How each contender is launched: one process, a bearer key, one HTTP upstream."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import BenchmarkError
from benchmarks.client import KEY
from benchmarks.workload import TOOL, Json

ROOT = Path(__file__).parent.parent

Command = list[str | int | Path]


@dataclass(frozen=True)
class Contender:
    name: str
    command: Callable[[int, int, Path], Command]
    """From its port, the upstream's port and a folder of its own."""
    tool: str = TOOL["name"]
    ready_path: str | None = None
    """Answers 200 once calls can be made, where listening does not already mean that."""
    runs_the_upstream: bool = False
    """Whose CPU then does not count."""


def _upstream(port: int, upstream: int, folder: Path) -> Command:
    return [sys.executable, "-m", "benchmarks.upstream", port]


def _nginx(port: int, upstream: int, folder: Path) -> Command:
    if not shutil.which("nginx"):
        raise BenchmarkError(
            "nginx is not on PATH. Install it (apt install nginx, brew install nginx),"
            " or choose the other contenders with --only."
        )
    config = folder / "nginx.conf"
    config.write_text(f"""
        daemon off;
        master_process off;
        pid nginx.pid;
        error_log stderr;
        events {{}}
        http {{
            access_log off;
            keepalive_requests 1000000000;
            client_body_temp_path temp; proxy_temp_path temp;
            fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
            upstream bench {{
                server 127.0.0.1:{upstream};
                keepalive 64;
                keepalive_requests 1000000000;
            }}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    if ($http_authorization != "Bearer {KEY}") {{ return 401; }}
                    proxy_pass http://bench;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                    proxy_set_header Authorization "";
                }}
            }}
        }}
    """)
    return ["nginx", "-e", "stderr", "-p", folder, "-c", config]


def _fastmcp(port: int, upstream: int, folder: Path) -> Command:
    python = ROOT / ".tools/fastmcp/bin/python"
    return [python, "-m", "benchmarks.fastmcp_proxy", port, f"http://127.0.0.1:{upstream}/mcp", KEY]


def tidegate(port: int, upstream: int, folder: Path, more_config: str = "", more_auth: str = "") -> Command:
    config = folder / "tidegate.yaml"
    config.write_text(
        f'servers: {{bench: {{url: "http://127.0.0.1:{upstream}/mcp"}}}}\n'
        f"auth: {{keys: [{{key: {KEY}, user: bench}}], {more_auth}}}\n{more_config}"
    )
    return [ROOT / ".venv/bin/tidegate", "serve", config, "--port", port, "--data", folder / "data"]


def listing(tools_by_path: dict[str, list[Json]]) -> Contender:
    """The upstream, with other lists than its usual one."""

    def command(port: int, upstream: int, folder: Path) -> Command:
        (file := folder / "tools.json").write_text(json.dumps(tools_by_path))
        return [*_upstream(port, upstream, folder), file]

    return Contender("direct", command)


DIRECT = Contender("direct", _upstream)
NGINX = Contender("nginx", _nginx)
FASTMCP = Contender("fastmcp", _fastmcp)
TIDEGATE = Contender("tidegate", tidegate, tool=f"bench__{TOOL['name']}", ready_path="/readyz")


def configured(name: str, settings: Callable[[str], Json], **options: Any) -> Contender:
    """Tidegate, with the settings that go with the upstream's base URL."""

    def command(port: int, upstream: int, folder: Path) -> Command:
        config = {"auth": {"keys": [{"key": KEY, "user": "bench"}]}}
        file = folder / "tidegate.yaml"
        file.write_text(json.dumps(config | settings(f"http://127.0.0.1:{upstream}")))
        return [
            ROOT / ".venv/bin/tidegate",
            "serve",
            file,
            "--port",
            port,
            "--data",
            folder / "data",
        ]

    return replace(TIDEGATE, name=name, command=command, **options)


ON_PIPES = {
    "command": sys.executable,
    "args": ["-m", "benchmarks.upstream", "stdio"],
    "cwd": str(ROOT),
}
STDIO = configured("tidegate, stdio upstream", lambda url: {"servers": {"bench": ON_PIPES}}, runs_the_upstream=True)
