"""The routes, and who is let through to them."""

from typing import TYPE_CHECKING

from tidegate.config.model import Config
from tidegate.core.principal import LOCAL, Principal
from tidegate.endpoint.http.card import CARD_PATH, CATALOG_PATH, answer_discovery
from tidegate.endpoint.http.mcp import McpEndpoint
from tidegate.endpoint.http.origins import Origins, answer_preflight
from tidegate.endpoint.http.request import Gone, HttpError, Receive, Request, Scope, Send
from tidegate.endpoint.intake import origin_of
from tidegate.pipeline import Pipeline

if TYPE_CHECKING:
    from tidegate.identity.keyring import Keyring


class HttpApp:
    def __init__(
        self, pipeline: Pipeline, mcp: McpEndpoint, host: str, keyring: "Keyring | None"
    ) -> None:
        """With no keyring, everybody is let in."""
        self._pipeline = pipeline
        self._mcp = mcp
        self._host = host
        self._keyring = keyring
        self.reconfigure(pipeline.snapshot.config)

    def reconfigure(self, config: Config) -> None:
        self._config = config
        self._origins = Origins(config, self._host)
        self._endpoints: dict[str, tuple[str | None, str | None]] = {"/mcp": (None, None)}
        self._endpoints |= {f"/servers/{name}/mcp": (name, None) for name in config.servers}
        self._endpoints |= {f"/profiles/{name}/mcp": (None, name) for name in config.profiles}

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
            return await answer_discovery(request, path, self._config.public_url)
        self._origins.check_origin(request)
        if request.method == "OPTIONS":
            return await answer_preflight(request)
        # Which servers exist is told only to those who may use them.
        if path == "/mcp" or path.startswith(("/servers/", "/profiles/")):
            principal = await self._admit(request)
            if path in self._endpoints:
                origin = origin_of(principal, *self._endpoints[path])
                if self._pipeline.snapshot.has_endpoint(origin):
                    return await self._mcp.handle(request, origin)
            self._note_refusal(request, "unknown_endpoint", principal)
        elif path == "/metrics":
            return await self._metrics(request, await self._admit(request))
        elif path == "/.well-known/jwks.json":
            return await request.respond(200, self._pipeline.assertions.public_keys())
        raise HttpError(
            404,
            "Nothing is here. The endpoints are /mcp, /servers/NAME/mcp and /profiles/NAME/mcp.",
        )

    async def _admit(self, request: Request) -> Principal:
        principal = await self._identify(request)
        if principal is None:
            self._note_refusal(request, "unauthenticated", None)
            raise _unauthorised(request)
        if self._pipeline.blocks.stop_principal(principal):
            self._note_refusal(request, "blocked", principal)
            raise HttpError(403, "An administrator has blocked this user or key.")
        return principal

    def _note_refusal(self, request: Request, outcome: str, principal: Principal | None) -> None:
        address = (request.scope.get("client") or [""])[0]
        self._pipeline.recorder.turn_away("http", outcome, principal and principal[:2], address)

    async def _metrics(self, request: Request, reader: Principal) -> None:
        from tidegate.endpoint.http.metrics import MEDIA_TYPE, exposition

        admins = self._config.admins
        if admins is not None and admins.isdisjoint(reader.tags):
            raise HttpError(403, "The metrics are for those under `auth.admins`.")
        shown = exposition(self._pipeline, origin_of(reader) if admins is None else None)
        await request.respond(200, shown, MEDIA_TYPE)

    async def _identify(self, request: Request) -> Principal | None:
        if self._keyring is None:
            return LOCAL
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = credential.strip().encode("latin-1")
        return self._keyring.find(token) or await self._keyring.find_fresh(token)

    async def _readiness(self, request: Request) -> None:
        pipeline = self._pipeline
        state = "ready" if pipeline.fleet.is_ready else "starting"
        body: dict[str, object] = {"status": "failing" if pipeline.recorder.trail.fault else state}
        is_ready = body["status"] == "ready"
        if self._keyring and (principal := await self._identify(request)):
            access, caller = pipeline.snapshot.access, origin_of(principal)
            body["servers"] = {
                server.name: {"state": server.state}
                | ({"counts": server.health().counts} if access.is_unrestricted(caller) else {})
                for server in pipeline.snapshot.router.servers_of(caller)
            }
        await request.respond(200 if is_ready else 503, body)


def _unauthorised(request: Request) -> HttpError:
    challenge = b'Bearer realm="tidegate"'
    if "authorization" in request.headers:
        challenge += b', error="invalid_token"'
    advice = "Send `Authorization: Bearer KEY` with a valid key. `tidegate keys create` makes one."
    return HttpError(401, advice, None, [(b"www-authenticate", challenge)])
