"""The routes, and who is let through to them."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from tidegate.config.model import Config
from tidegate.core.call import Caller
from tidegate.core.errors import UserError
from tidegate.core.principal import LOCAL, Principal
from tidegate.endpoint.http.asgi import AsgiRequest, Receive, Scope, Send
from tidegate.endpoint.http.card import CARD_PATH, CATALOG_PATH, answer_discovery
from tidegate.endpoint.http.door import Door
from tidegate.endpoint.http.mcp import McpEndpoint
from tidegate.endpoint.http.origins import Origins, answer_preflight
from tidegate.endpoint.http.request import Gone, HttpError, Request, unavailable
from tidegate.endpoint.http.site import RESOURCE_METADATA, Site
from tidegate.endpoint.intake import origin_of
from tidegate.identity.passes import BadToken
from tidegate.pipeline import Pipeline

Mount = Callable[[Request, str], Awaitable[None]]
"""Answers the paths that begin in some way, and sees to its own origins and credentials."""


class HttpApp:
    def __init__(
        self,
        pipeline: Pipeline,
        mcp: McpEndpoint,
        host: str,
        own_url: str,
        door: Door | None,
        mounts: Mapping[str, Mount],
    ) -> None:
        """With no door, everybody is let in."""
        self._pipeline = pipeline
        self._mcp = mcp
        self._host = host
        self.own_url = own_url
        self._door = door
        if door:
            mcp.expiry_of = door.expiry_of
        self._mounts = mounts
        self.metrics_of_workers: Callable[[Caller | None], Awaitable[bytes]] | None = None
        self.reconfigure(pipeline.snapshot.config)

    def reconfigure(self, config: Config) -> None:
        self._config = config
        self.site = Site(config.public_url, self.own_url)
        self._origins = Origins(config, self._host)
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
        except Gone:
            pass

    async def handle(self, request: Request) -> None:
        """Raises `HttpError` for its caller to answer with."""
        path = self.site.inner_path(request.path.removesuffix("/"))
        # Probes come by address, with whatever Host the balancer likes.
        if path == "/healthz":
            return await request.respond(200, {"status": "alive"})
        if path == "/readyz":
            return await self._readiness(request)
        self._origins.check_host(request)
        if path != "/mcp":
            for start, mount in self._mounts.items():
                if path.startswith(start):
                    return await mount(request, path)
        if path in (CARD_PATH, CATALOG_PATH):
            return await answer_discovery(request, path, self._config.public_url)
        self._origins.check_origin(request)
        if request.method == "OPTIONS":
            return await answer_preflight(request)
        # Which servers exist is told only to those who may use them.
        if path in self._endpoints or path.startswith(("/servers/", "/profiles/")):
            principal, is_app = await self._admit(request, path)
            if path in self._endpoints:
                origin = origin_of(principal, *self._endpoints[path], is_app)
                if self._pipeline.snapshot.has_endpoint(origin):
                    try:
                        return await self._mcp.handle(request, origin)
                    except HttpError as error:
                        if error.status in (400, 413):
                            self._note_refusal(request, "invalid_request", principal)
                        raise
            self._note_refusal(request, "unknown_endpoint", principal)
        elif path == "/metrics":
            reader, _ = await self._admit(request, path)
            return await self._metrics(request, reader)
        elif path == "/.well-known/jwks.json":
            return await request.respond(200, self._pipeline.assertions.public_keys())
        raise HttpError(
            404,
            "Nothing is here. The endpoints are /mcp, /search/mcp, /servers/NAME/mcp and "
            "/profiles/NAME/mcp.",
        )

    async def _admit(self, request: Request, path: str) -> tuple[Principal, bool]:
        """The caller's principal, and whether its credential is an AI app's."""
        try:
            principal, is_app = (
                await self._door.identify(request, path) if self._door else (LOCAL, False)
            )
        except BadToken as fault:
            self._note_refusal(request, "unauthenticated", None, reason=str(fault))
            raise self._unauthorised(request, path, fault) from None
        except UserError:
            raise unavailable("The token cannot be checked just now.") from None
        if self._pipeline.blocks.stop_principal(principal):
            self._note_refusal(request, "blocked", principal)
            raise HttpError(403, "An administrator has blocked this user or key.")
        return principal, is_app

    def _unauthorised(self, request: Request, path: str, fault: BadToken) -> HttpError:
        # Below the public URL's own path, which is all that a proxy in front may pass on.
        metadata = self.site.url_of(RESOURCE_METADATA + path, self.site.as_reached(request))
        challenge = f'Bearer resource_metadata="{metadata}", scope="mcp"'
        if "authorization" in request.headers:
            challenge += f', error="invalid_token", error_description="{_quotable(fault)}"'
        advice = (
            f"Not let in: {fault}. Sign in with OAuth, or send `Authorization: Bearer KEY`. "
            "`tidegate keys create` makes a key."
        )
        return HttpError(401, advice, None, [(b"www-authenticate", challenge.encode("latin-1"))])

    def _note_refusal(
        self, request: Request, outcome: str, principal: Principal | None, **detail: str
    ) -> None:
        who, address = principal and principal[:2], self.site.address_of(request)
        self._pipeline.recorder.turn_away("http", outcome, who, address=address, **detail)

    async def _metrics(self, request: Request, reader: Principal) -> None:
        from tidegate.endpoint.http.metrics import MEDIA_TYPE, exposition

        admins = self._config.admins
        if admins is not None and admins.isdisjoint(
            self._pipeline.directory.with_groups(reader).tags
        ):
            raise HttpError(403, "The metrics are for those under `auth.admins`.")
        limited_to, of_workers = (
            origin_of(reader) if admins is None else None,
            self.metrics_of_workers,
        )
        shown = (
            await of_workers(limited_to) if of_workers else exposition(self._pipeline, limited_to)
        )
        await request.respond(200, shown, MEDIA_TYPE)

    async def _readiness(self, request: Request) -> None:
        pipeline = self._pipeline
        pipeline.recorder.trail.probe()
        body: dict[str, object] = {"status": self._state()}
        is_ready = body["status"] in ("ready", "degraded")
        principal = None
        with suppress(BadToken, UserError):
            principal = self._door and (await self._door.identify(request, "/mcp"))[0]
        if principal:
            access, caller = pipeline.snapshot.access, origin_of(principal)
            body["servers"] = {
                server.name: {"state": server.state}
                | ({"counts": server.counts()} if access.is_unrestricted(caller) else {})
                for server in pipeline.snapshot.router.servers_of(caller)
            }
        await request.respond(200 if is_ready else 503, body)

    def _state(self) -> str:
        pipeline = self._pipeline
        post = pipeline.peers.post if pipeline.peers else None
        if self._mcp.is_stopping:
            return "stopping"
        if pipeline.recorder.trail.fault or pipeline.warden.exposer.follower.fault:
            return "failing"
        if not pipeline.fleet.is_ready or (post and not post.was_ever_connected):
            return "starting"
        # All replicas lose their cache together, and still serve most calls.
        return "degraded" if post and not post.is_sound else "ready"


def _quotable(fault: Exception) -> str:
    return re.sub(r"[^ !#-\[\]-~]", "", str(fault))
