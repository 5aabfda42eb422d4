"""The routes, and who is let through to them."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from tidegate.auth.identity.authenticator import Authenticator
from tidegate.auth.identity.token_cache import InvalidToken
from tidegate.config.model import Config
from tidegate.core.call import Caller
from tidegate.core.errors import UserError
from tidegate.core.net.asgi import AsgiRequest, Receive, Scope, Send
from tidegate.core.net.public_url import RESOURCE_METADATA_PATH
from tidegate.core.net.request import ClientDisconnect, HttpError, HttpRequest, unavailable_error
from tidegate.core.principal import LOCAL, Principal
from tidegate.endpoint.http.mcp import McpEndpoint
from tidegate.endpoint.http.origins import OriginPolicy, serve_preflight
from tidegate.endpoint.http.server_card import CARD_PATH, CATALOG_PATH, serve_discovery
from tidegate.endpoint.requests import caller_for
from tidegate.runtime.runtime import Runtime

Mount = Callable[[HttpRequest, str], Awaitable[None]]
"""Answers the paths that begin in some way, and sees to its own origins and credentials."""
MetricsRenderer = Callable[[Caller | None], Awaitable[bytes]]


class HttpApp:
    def __init__(
        self,
        runtime: Runtime,
        mcp: McpEndpoint,
        host: str,
        authenticator: Authenticator | None,
        mounts: Mapping[str, Mount],
        worker_metrics: MetricsRenderer | None,
    ) -> None:
        """With no door, everybody is let in."""
        self._runtime = runtime
        self._mcp = mcp
        self._host = host
        self.public_url = runtime.public_url
        self._authenticator = authenticator
        if authenticator:
            mcp.token_expiry = authenticator.token_expiry
        self._mounts = mounts
        self._worker_metrics = worker_metrics
        self._reconfigure(runtime.config)
        runtime.live_config.on_reloaded.append(self._reconfigure)

    def _reconfigure(self, config: Config) -> None:
        self._origin_policy = OriginPolicy(config, self._host)
        self._endpoints: dict[str, tuple[str | None, str | None, bool]] = {
            "/mcp": (None, None, False),
            "/search/mcp": (None, None, True),
            **{f"/servers/{name}/mcp": (name, None, False) for name in config.servers},
            **{f"/profiles/{name}/mcp": (None, name, False) for name in config.profiles},
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = AsgiRequest(scope, receive, send)
        try:
            await self.handle(request)
        except HttpError as error:
            request.response_headers += error.headers
            await request.respond(error.status, error.body)
        except ClientDisconnect:
            pass

    async def handle(self, request: HttpRequest) -> None:
        """Raises `HttpError` for its caller to answer with."""
        path = self.public_url.strip_prefix(request.path.removesuffix("/"))
        # Probes come by address, with whatever Host the balancer likes.
        if path == "/healthz":
            return await request.respond(200, {"status": "alive"})
        if path == "/readyz":
            return await self._serve_readiness(request)
        self._origin_policy.check_host(request)
        if path != "/mcp":
            for prefix, mount in self._mounts.items():
                if path.startswith(prefix):
                    return await mount(request, path)
        if path in (CARD_PATH, CATALOG_PATH):
            return await serve_discovery(request, path, self._runtime.config.public_url)
        self._origin_policy.check_origin(request)
        if request.method == "OPTIONS":
            return await serve_preflight(request)
        # Which servers exist is told only to those who may use them.
        if path in self._endpoints or path.startswith(("/servers/", "/profiles/")):
            principal, is_app = await self._authenticate(request, path)
            if path in self._endpoints:
                caller = caller_for(principal, *self._endpoints[path], is_app)
                if self._runtime.snapshot.router.has_endpoint(caller):
                    try:
                        return await self._mcp.handle(request, caller)
                    except HttpError as error:
                        if error.status in (400, 413):
                            self._record_rejection(request, "invalid_request", principal)
                        raise
            self._record_rejection(request, "unknown_endpoint", principal)
        elif path == "/metrics":
            reader, _ = await self._authenticate(request, path)
            return await self._serve_metrics(request, reader)
        elif path == "/.well-known/jwks.json":
            return await request.respond(200, self._runtime.assertions.public_keys())
        raise HttpError(
            404, "Nothing is here. The endpoints are /mcp, /search/mcp, /servers/NAME/mcp and /profiles/NAME/mcp."
        )

    async def _authenticate(self, request: HttpRequest, path: str) -> tuple[Principal, bool]:
        """The caller's principal, and whether its credential is an AI app's."""
        try:
            principal, is_app = (
                await self._authenticator.authenticate(request, path) if self._authenticator else (LOCAL, False)
            )
        except InvalidToken as error:
            self._record_rejection(request, "unauthenticated", None, reason=str(error))
            raise self._unauthorized_error(request, path, error) from None
        except UserError:
            raise unavailable_error("The token cannot be checked just now.") from None
        if self._runtime.blocks.blocks_principal(principal):
            self._record_rejection(request, "blocked", principal)
            raise HttpError(403, "An administrator has blocked this user or key.")
        return principal, is_app

    def _unauthorized_error(self, request: HttpRequest, path: str, error: InvalidToken) -> HttpError:
        # Below the public URL's own path, which is all that a proxy in front may pass on.
        metadata = self.public_url.url_for(RESOURCE_METADATA_PATH + path, self.public_url.base_for_request(request))
        challenge = f'Bearer resource_metadata="{metadata}", scope="mcp"'
        if "authorization" in request.headers:
            challenge += f', error="invalid_token", error_description="{_header_safe(error)}"'
        advice = (
            f"Not let in: {error}. Sign in with OAuth, or send `Authorization: Bearer KEY`. "
            "`tidegate keys create` makes a key."
        )
        return HttpError(401, advice, None, [(b"www-authenticate", challenge.encode("latin-1"))])

    def _record_rejection(self, request: HttpRequest, outcome: str, principal: Principal | None, **detail: str) -> None:
        who, address = principal and principal[:2], self.public_url.client_address(request)
        self._runtime.recorder.record_rejection("http", outcome, who, address=address, **detail)

    async def _serve_metrics(self, request: HttpRequest, reader: Principal) -> None:
        from tidegate.endpoint.http.metrics import MEDIA_TYPE, render_metrics

        admins = self._runtime.config.admins
        if admins is not None and admins.isdisjoint(self._runtime.directory.with_groups(reader).tags):
            raise HttpError(403, "The metrics are for those under `auth.admins`.")
        viewer, worker_metrics = (caller_for(reader) if admins is None else None, self._worker_metrics)
        body = await worker_metrics(viewer) if worker_metrics else render_metrics(self._runtime, viewer)
        await request.respond(200, body, MEDIA_TYPE)

    async def _serve_readiness(self, request: HttpRequest) -> None:
        runtime = self._runtime
        runtime.audit.probe()
        body: dict[str, object] = {"status": self._readiness_status()}
        is_ready = body["status"] in ("ready", "degraded")
        principal = None
        with suppress(InvalidToken, UserError):
            principal = self._authenticator and (await self._authenticator.authenticate(request, "/mcp"))[0]
        if principal:
            access, caller = runtime.snapshot.access, caller_for(principal)
            body["servers"] = {
                server.name: {"state": server.status.state}
                | ({"counts": server.catalogs.counts()} if access.is_unrestricted(caller) else {})
                for server in runtime.snapshot.router.servers_for(caller)
            }
        await request.respond(200 if is_ready else 503, body)

    def _readiness_status(self) -> str:
        runtime = self._runtime
        bus = runtime.rpc.bus if runtime.rpc else None
        if self._mcp.is_stopping:
            return "stopping"
        if runtime.audit.error or runtime.cache_sync.error:
            return "failing"
        if not runtime.upstreams.is_ready or (bus and not bus.was_ever_connected):
            return "starting"
        # All replicas lose their cache together, and still serve most calls.
        return "degraded" if bus and not bus.is_healthy else "ready"


def _header_safe(error: Exception) -> str:
    return re.sub(r"[^ !#-\[\]-~]", "", str(error))
