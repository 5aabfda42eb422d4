"""FastMCP's proxy at its cheapest: `python -m benchmarks.fastmcp_proxy PORT UPSTREAM_URL KEY`.

Runs in FastMCP's own environment.
"""

import gc
import sys

import fastmcp
import uvicorn
import uvloop
from fastmcp.server import create_proxy
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier


async def serve(port: int, upstream_url: str, key: str) -> None:
    fastmcp.settings.telemetry_mode = "off"
    # Given a connected client, the proxy shares it. By default it connects anew for every call.
    async with fastmcp.Client(upstream_url) as client:
        proxy = create_proxy(
            client,
            auth=StaticTokenVerifier({key: {"client_id": "bench"}}),
            dereference_schemas=False,
        )
        # 2026-07-28 is stateless anyway. For older clients, sessions cost less than
        # `stateless_http`, which builds a transport for every request.
        app = proxy.http_app(json_response=True)
        config = uvicorn.Config(
            app,
            port=port,
            http="httptools",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
        )
        gc.freeze()
        gc.set_threshold(50_000)
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2], sys.argv[3]))
