"""The routes, and who is let through to them."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from tidegate.config.model import Config
from tidegate.core.principal import LOCAL, Principal
from tidegate.endpoint.http.card import CARD_PATH, CATALOG_PATH, answer_discovery
from tidegate.endpoint.http.mcp import McpEndpoint
from tidegate.endpoint.http.origins import Origins, answer_preflight
from tidegate.endpoint.http.request import Gone, HttpError, Receive, Request, Scope, Send
from tidegate.pipeline import Pipeline

if TYPE_CHECKING:
    from tidegate.identity.keyring import Keyring


class HttpApp:
    def __init__(
        self,
        config: Config,
        pipeline: Pipeline,
        mcp: McpEndpoint,
        host: str,
        keyring: "Keyring | None",
    ) -> None:
        """With no keyring, everybody is let in."""
        self._fleet = pipeline.fleet
        self._mcp = mcp
        self._origins = Origins(config, host)
        self._keyring = keyring
        self._public_url = config.public_url
        self._endpoints: dict[str, str | None] = {"/mcp": None}
        self._endpoints |= {f"/servers/{name}/mcp": name for name in config.servers}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive, send)
        try:
            await self._route(request, scope["path"].removesuffix("/"))
        except HttpError as error:
            request.response_headers += error.headers
            await request.respond(error.status, error.body)
        except Gone:
            pass

    async def _route(self, request: Request, path: str) -> None:
        # Probes come by address, with whatever Host the balancer likes.
        if path == "/healthz":
            return await request.respond(200, {"status": "alive"})
        if path == "/readyz":
            return await self._readiness(request)
        self._origins.check_host(request)
        if path in (CARD_PATH, CATALOG_PATH):
            return await answer_discovery(request, path, self._public_url)
        self._origins.check_origin(request)
        if request.method == "OPTIONS":
            return await answer_preflight(request)
        # Which servers exist is told only to those who may use them.
        if path == "/mcp" or path.startswith("/servers/"):
            principal = await self._identify(request)
            if principal is None:
                raise _unauthorised(request)
            if path in self._endpoints:
                return await self._mcp.handle(request, principal, self._endpoints[path])
        raise HttpError(404, "Nothing is here. The endpoints are /mcp and /servers/NAME/mcp.")

    async def _identify(self, request: Request) -> Principal | None:
        if self._keyring is None:
            return LOCAL
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = credential.strip().encode("latin-1")
        return self._keyring.find(token) or await self._keyring.find_fresh(token)

    async def _readiness(self, request: Request) -> None:
        is_ready = self._fleet.is_ready
        body: dict[str, object] = {"status": "ready" if is_ready else "starting"}
        if self._keyring and await self._identify(request):
            body["servers"] = {
                name: {field: asdict(server.health())[field] for field in ("state", "counts")}
                for name, server in self._fleet.servers.items()
            }
        await request.respond(200 if is_ready else 503, body)


def _unauthorised(request: Request) -> HttpError:
    challenge = b'Bearer realm="tidegate"'
    if "authorization" in request.headers:
        challenge += b', error="invalid_token"'
    advice = "Send `Authorization: Bearer KEY` with a valid key. `tidegate keys create` makes one."
    return HttpError(401, advice, None, [(b"www-authenticate", challenge)])
