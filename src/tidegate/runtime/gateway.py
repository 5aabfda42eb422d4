"""A gateway that can be reloaded, and obeys its blocks and its directory."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from sqlalchemy.ext.asyncio import AsyncConnection

from tidegate.auth.identity.assertions import IdentityAssertions
from tidegate.auth.identity.vault import Vault
from tidegate.catalog.pins.queries import PinKey
from tidegate.catalog.pins.store import PinStore
from tidegate.config.addresses import Command
from tidegate.config.cache import CacheConfig
from tidegate.config.model import Config
from tidegate.config.storage_location import StorageLocation
from tidegate.core.call import Call, Caller, ClientTraits
from tidegate.core.errors import UserError
from tidegate.core.principal import Principal
from tidegate.core.tasks import TaskSet
from tidegate.core.text import printable
from tidegate.core.wire.codec import encode
from tidegate.core.wire.revisions import Era
from tidegate.endpoint.state import EndpointState
from tidegate.pipeline import Pipeline
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.tracing import open_tracing
from tidegate.pipeline.warden import Warden
from tidegate.security.audit.maintenance import AuditMaintenance, open_audit
from tidegate.security.audit.writer import admin_entry
from tidegate.security.filters.chain import GatewaySecrets
from tidegate.security.guards.block_queries import select_blocks
from tidegate.store.backends import open_database
from tidegate.store.cluster import ClusterBackend
from tidegate.store.cluster.rate_limiter import LocalRateLimiter
from tidegate.store.cluster.rpc import ReplicaRpc
from tidegate.store.database import Database
from tidegate.store.secret import Secret, load_secret
from tidegate.store.sync import CacheSync
from tidegate.upstream.accounts.index import AccountIndex
from tidegate.upstream.health import Health
from tidegate.upstream.manager import UpstreamManager
from tidegate.upstream.upstream import Upstream

log = logging.getLogger(__name__)

DEFAULT_CLIENT = ClientTraits(Era.MODERN)
"""What the servers are started for, where no client has come yet."""

_ENFORCE_DELAY = 0.1


class Gateway:
    def __init__(
        self,
        endpoint_state: EndpointState,
        database: Database,
        audit_maintenance: AuditMaintenance,
        secret: Secret,
        cache_sync: CacheSync,
    ) -> None:
        self.secret = secret
        self.endpoint_state = endpoint_state
        self.pipeline = endpoint_state.pipeline
        self.database = database
        self.audit_maintenance = audit_maintenance
        self.on_reloaded: list[Callable[[Config], None]] = []
        self.on_access_revoked: list[Callable[[Callable[[Caller], bool]], None]] = []
        self.reload_config: Callable[[str], Awaitable[object]] | None = None
        """Reloads for that user, where someone knows how the config is read."""
        self.cache_sync = cache_sync
        directory, account_index = self.pipeline.directory, self.pipeline.upstreams.account_index
        self.cache_sync.loaders += [self._load_blocks, directory.load_changes, account_index.load_changes]
        self.cache_sync.loaders.append(self.pipeline.upstreams.pins.load)
        self.pipeline.upstreams.pins.on_event = self._on_pin_event
        directory.on_changed.append(self._schedule_enforce)
        self._is_enforce_scheduled = False
        self._last_notified: dict[Principal, object] = {}
        self.background = TaskSet()
        self._reload_lock = asyncio.Lock()

    async def reload(self, load_config: Callable[[], Config], user: str | None) -> dict[str, list[str]]:
        """Build, then swap: if this raises `UserError`, nothing has changed."""
        pipeline, audit_writer = self.pipeline, self.audit_maintenance.audit_writer
        async with self._reload_lock:
            try:
                config = _add_identity_env(await asyncio.to_thread(load_config), pipeline.assertions)
                for key in ("database", "cache"):
                    if getattr(config, key) != getattr(pipeline.snapshot.config, key):
                        raise UserError(f"A reload cannot change `{key}`. Restart the gateway.")
            except UserError as error:
                problem = pipeline.snapshot.redactor.text(str(error))
                audit_writer.write_later(admin_entry("reload", user, "failed", problem=problem))
                raise
            await audit_writer.write(admin_entry("reload", user, config=config.digest))
            return self._swap(config)

    async def restart(self, server: str, user: str) -> None:
        """New calls get new processes or sessions, and those that are running finish."""
        async with self._reload_lock:
            await self.audit_maintenance.audit_writer.write(admin_entry("restart", user)._replace(server=server))
            self._swap(self.pipeline.snapshot.config, restarted=server)

    def _swap(self, config: Config, restarted: str | None = None) -> dict[str, list[str]]:
        pipeline = self.pipeline
        before = pipeline.upstreams.servers
        after = pipeline.upstreams.reconfigure(config, restarted)
        pipeline.snapshot = Snapshot(
            config, after, pipeline.blocks, pipeline.directory, pipeline.warden, pipeline.upstreams.data_dir
        )
        self.audit_maintenance.config, pipeline.upstreams.account_index.config = (config.audit, config)
        for callback in self.on_reloaded:
            callback(config)
        pipeline.upstreams.notification_hub.notify_all_changed()
        gone = [name for name in before if after.get(name) is not before[name]]
        for name in gone:
            self.background.spawn(self._drain_server(before[name], after.get(name)))
        return {
            "added": [name for name in after if name not in before],
            "restarted": [name for name in gone if name in after],
            "removed": [name for name in gone if name not in after],
        }

    def _on_pin_event(self, pin_key: PinKey, name: str, state: str, digest: str) -> None:
        name = self.pipeline.snapshot.redactor.text(name, 200)
        entry = admin_entry(f"pins.{state}", None, kind=pin_key.kind, name=name, digest=digest)
        self.audit_maintenance.audit_writer.write_later(entry._replace(server=pin_key.server))
        if state != "new" and self.pipeline.upstreams.is_ready:  # Start-up has its own report.
            message = "%s: the definition of `%s` is %s. `tidegate pins` shows it."
            log.warning(message, pin_key.server, printable(name), state)

    async def _load_blocks(self, connection: AsyncConnection, since: int) -> None:
        targets = {block.target for block in await select_blocks(connection)}
        if targets != self.pipeline.blocks.targets:
            self.pipeline.blocks.replace(targets)
            self._schedule_enforce()

    def _schedule_enforce(self) -> None:
        """New requests are judged afresh anyway. This is for what is running, and is batched."""
        if not self._is_enforce_scheduled:
            self._is_enforce_scheduled = True
            self.background.spawn(self._enforce_blocks())

    async def _enforce_blocks(self) -> None:
        await asyncio.sleep(_ENFORCE_DELAY)
        self._is_enforce_scheduled = False
        pipeline = self.pipeline

        def shuts_out(caller: Caller) -> bool:
            who, blocks = caller.principal, pipeline.blocks
            is_blocked = blocks.blocks_principal(who) or blocks.blocks_server(caller.server or "")
            return is_blocked or pipeline.directory.is_deactivated(who.user)

        def stops(call: Call) -> bool:
            return shuts_out(call.caller) or not pipeline.still_allows(call)

        pipeline.in_flight.cancel_where(stops)
        pipeline.upstreams.suspended_calls.cancel_where(stops)
        await asyncio.sleep(0.01)  # Lets those calls say why they ended, before their streams do.
        for callback in self.on_access_revoked:
            callback(shuts_out)
        pipeline.upstreams.notification_hub.notify_all_changed(self._access_change_filter())

    def _access_change_filter(self) -> Callable[[Principal], bool]:
        """A directory changes all day, and mostly not for those who are listening."""
        pipeline, before = self.pipeline, self._last_notified
        self._last_notified = {}

        def is_concerned(who: Principal) -> bool:
            now = self._last_notified[who] = (pipeline.blocks.targets, pipeline.directory.with_groups(who))
            return now != before.get(who)

        return is_concerned

    async def _drain_server(self, old: Upstream, new: Upstream | None) -> None:
        """A server that a reload took away finishes its calls first."""
        unrouted = {ctx for ctx in self.pipeline.in_flight if ctx.server is None}
        if new:
            await self.pipeline.subscriptions.migrate(old, new)
        while old.is_busy or any(
            ctx.server is old or (ctx.server is None and ctx in unrouted) for ctx in self.pipeline.in_flight
        ):
            await asyncio.sleep(0.1)
        await self.pipeline.upstreams.remove(old)


@asynccontextmanager
async def open_gateway(
    config: Config, data: Path, on_health: Callable[[Health], None], hub: ClusterBackend | None = None
) -> AsyncIterator[Gateway]:
    """A gateway whose servers are yet to start, and end with the block.

    `hub` is what workers share if the config names no cache.
    """
    secret = load_secret(storage := StorageLocation(data, config.database))
    async with AsyncExitStack() as stack:
        tracing = stack.enter_context(open_tracing())
        database = await stack.enter_async_context(open_database(storage))
        audit_maintenance = await stack.enter_async_context(open_audit(database, secret, config.audit))
        assertions = IdentityAssertions(secret)
        config = _add_identity_env(config, assertions)
        account_index = AccountIndex(config, Vault(database, secret), secret, assertions)
        cache_sync = CacheSync(database)
        warden = Warden(database, secret, cache_sync, lambda: account_index.base_url)
        pins, secrets = PinStore(config, database), GatewaySecrets(config, secret.text)
        upstreams = UpstreamManager(config, data, account_index, pins, secrets, warden.taint_tracker, on_health)
        stack.push_async_callback(upstreams.close)
        stack.push_async_callback(warden.approval_gate.webhook_sender.background.drain, timeout=2)
        backend = _open_valkey(config.cache, secret, stack) if config.cache else hub
        rate_limiter = backend.spend if backend else LocalRateLimiter().acquire_async
        rpc = ReplicaRpc(backend, secret) if backend else None
        pipeline = Pipeline(
            config, upstreams, warden, audit_maintenance.audit_writer, assertions, tracing, rate_limiter, rpc
        )
        endpoint_state = EndpointState(pipeline, secret)
        gateway = Gateway(endpoint_state, database, audit_maintenance, secret, cache_sync)
        stack.push_async_callback(gateway.background.cancel)
        stack.push_async_callback(endpoint_state.pipeline.background.cancel)
        bell = database.change_signal.subscribe(
            lambda: audit_maintenance.signer.public_key, lambda: account_index.base_url
        )
        await stack.enter_async_context(bell)
        await stack.enter_async_context(gateway.cache_sync.polling(audit_maintenance.audit_writer.data_version))
        yield gateway


def _open_valkey(cache: CacheConfig, secret: Secret, stack: AsyncExitStack) -> ClusterBackend:
    from tidegate.store.cluster.valkey import ValkeyBackend

    backend = ValkeyBackend(cache, secret)
    stack.push_async_callback(backend.close)
    return backend


def _add_identity_env(config: Config, assertions: IdentityAssertions) -> Config:
    """A command that is told who calls gets the keys to check that by: it may have no network."""
    servers = dict(config.servers)
    for name, server in servers.items():
        if server.wants_identity and isinstance(server.address, Command):
            keys = encode(assertions.public_keys()).decode()
            identity_env = {"TIDEGATE_JWKS": keys, "TIDEGATE_ISSUER": config.issuer, "TIDEGATE_AUDIENCE": name}
            address = replace(server.address, env={**identity_env, **server.address.env})
            servers[name] = replace(server, address=address)
    return replace(config, servers=servers)
