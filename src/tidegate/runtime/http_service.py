"""A gateway over HTTP. What only some use, such as OAuth and SCIM, is imported on first use."""

import asyncio
import gc
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from tidegate.auth.identity.authenticator import Authenticator
from tidegate.auth.identity.keyring import Keyring
from tidegate.auth.identity.token_cache import TokenCache
from tidegate.config.model import Config
from tidegate.core.net.listener import own_url, serve_sockets
from tidegate.core.net.server_state import ServerState
from tidegate.core.principal import Principal
from tidegate.endpoint.http.app import HttpApp, Mount
from tidegate.endpoint.http.mcp import McpEndpoint
from tidegate.endpoint.http.services import RouteServices
from tidegate.endpoint.session.store import SessionStore
from tidegate.endpoint.stateless.handler import StatelessHandler
from tidegate.runtime.gateway import DEFAULT_CLIENT, Gateway

if TYPE_CHECKING:
    from tidegate.admin.console.routes import Console
    from tidegate.auth.oauth.routes import OAuthRoutes
    from tidegate.auth.scim.routes import ScimRoutes

_EXPIRY_INTERVAL = 600
_LISTS_TIMEOUT = 3
_OAUTH_PREFIXES = ("/oauth/", "/.well-known/oauth-", "/.well-known/openid-")


class HttpService:
    server_state: ServerState

    def __init__(self, gateway: Gateway, host: str, url: str, *, requires_auth: bool) -> None:
        self._gateway = gateway
        pipeline = self._pipeline = gateway.pipeline
        self._config = pipeline.snapshot.config
        self.mcp = _build_endpoint(gateway)
        self.token_cache = TokenCache(self.mcp.revoke_principal)
        self.keyring, authenticator = None, None
        if requires_auth:
            self.keyring = Keyring(gateway.database, self._config.keys, self._on_key_invalidated)
            authenticator = Authenticator(
                self.keyring,
                self.token_cache,
                pipeline.directory,
                lambda token: self._oauth.token_verifier.verify(token),
            )
        mounts: dict[str, Mount] = dict.fromkeys(_OAUTH_PREFIXES, lambda *to: self._oauth.handle(*to))
        mounts["/scim/v2"] = lambda *to: self._scim.handle(*to)
        mounts["/console"] = lambda *to: self._console.handle(*to)
        self.app = HttpApp(pipeline, self.mcp, host, url, authenticator, mounts)
        self._services = RouteServices(
            pipeline, gateway.database, gateway.secret, gateway.cache_sync, lambda: self.app.public_url, requires_auth
        )
        pipeline.upstreams.account_index.base_url = self.app.public_url.base
        gateway.cache_sync.loaders.append(self.token_cache.load_changes)
        gateway.on_access_revoked.append(self.mcp.disconnect_where)
        gateway.on_reloaded.append(self._reconfigure)

    @asynccontextmanager
    async def running(self, lists_timeout: float = _LISTS_TIMEOUT) -> AsyncIterator[None]:
        rpc, self._gateway.audit_maintenance.is_rotating_secret = self._pipeline.rpc, True
        async with self.keyring or nullcontext(), rpc.open() if rpc else nullcontext():
            self._pipeline.upstreams.start(DEFAULT_CLIENT, list_wait=lists_timeout)
            self._gateway.background.spawn(self._expiry_loop())
            yield

    def set_url(self, url: str) -> None:
        self.app.own_url = url
        self._reconfigure(self._config)

    async def _expiry_loop(self) -> None:
        while True:
            await asyncio.sleep(_EXPIRY_INTERVAL)
            self.mcp.sessions.expire()
            self.token_cache.drop_expired()

    async def wait_until_idle(self, seconds: float) -> None:
        """Return after a stretch of that length with no request, and no stream at its end."""
        seen = None
        while self.server_state.connections or seen != self.server_state.total_requests:
            seen = self.server_state.total_requests
            await asyncio.sleep(seconds)

    def _reconfigure(self, config: Config) -> None:
        before, self._config = self._config, config
        self.app.reconfigure(config)
        self._pipeline.upstreams.account_index.base_url = self.app.public_url.base
        if self.keyring:
            self.keyring.reconfigure(config.keys)
        if (config.auth, config.public_url) != (before.auth, before.public_url):
            self.token_cache.revoke_unless(lambda one: self._oauth.token_verifier.is_still_valid(one))

    def _on_key_invalidated(self, principal: Principal) -> None:
        if self.keyring and self.keyring.has_client(principal.user, principal.client):
            self._gateway.background.spawn(self._drain_principal(principal))
        else:
            self.mcp.revoke_principal(principal)

    async def _drain_principal(self, principal: Principal) -> None:
        """Only the key's groups have changed, so its calls finish before its sessions end."""
        in_flight = self._pipeline.in_flight
        running = {ctx for ctx in in_flight if ctx.call.caller.principal == principal}
        while running:
            running.intersection_update(in_flight)
            await asyncio.sleep(0.1)
        if self.keyring and not self.keyring.has_principal(principal):
            self.mcp.revoke_principal(principal)

    @cached_property
    def _console(self) -> "Console":
        from tidegate.admin.console.routes import Console

        return Console(self._services, self._oauth, self._gateway)

    @cached_property
    def _oauth(self) -> "OAuthRoutes":
        from tidegate.auth.oauth.routes import OAuthRoutes

        return OAuthRoutes(self._services)

    @cached_property
    def _scim(self) -> "ScimRoutes":
        from tidegate.auth.scim.routes import ScimRoutes

        return ScimRoutes(self._services)


def _build_endpoint(gateway: Gateway) -> McpEndpoint:
    endpoint_state, rpc = gateway.endpoint_state, gateway.pipeline.rpc
    if rpc is None:
        return McpEndpoint(endpoint_state, SessionStore(endpoint_state), StatelessHandler(endpoint_state))
    from tidegate.endpoint.replicas.endpoint import ReplicatedEndpoint

    return ReplicatedEndpoint(endpoint_state, rpc, gateway.database, gateway.secret)


@asynccontextmanager
async def serve_http(
    gateway: Gateway,
    sock: socket.socket,
    host: str,
    *,
    requires_auth: bool,
    private: socket.socket | None = None,
    lists_timeout: float = _LISTS_TIMEOUT,
) -> AsyncIterator[HttpService]:
    """Serve HTTP until the block ends, and then drain."""
    http_service = HttpService(gateway, host, own_url(host, sock), requires_auth=requires_auth)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(http_service.running(lists_timeout))
        sockets, mcp = [sock, *filter(None, [private])], http_service.mcp
        listener = serve_sockets(http_service.app.handle, sockets, mcp.end_calls, mcp.drain_forwarded)
        http_service.server_state = await stack.enter_async_context(listener)
        stack.callback(mcp.end_streams)
        gc.freeze()  # What start-up made lives for ever.
        yield http_service
