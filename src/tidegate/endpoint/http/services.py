"""What the routes beside MCP work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tidegate.config.model import Config
from tidegate.endpoint.http.public_url import PublicUrl
from tidegate.pipeline import Pipeline
from tidegate.security.audit.writer import admin_entry
from tidegate.store.database import Database
from tidegate.store.secret import Secret
from tidegate.store.sync import CacheSync


@dataclass(frozen=True)
class RouteServices:
    pipeline: Pipeline
    database: Database
    secret: Secret
    cache_sync: CacheSync
    get_public_url: Callable[[], PublicUrl]
    requires_auth: bool

    @property
    def config(self) -> Config:
        return self.pipeline.snapshot.config

    @property
    def public_url(self) -> PublicUrl:
        return self.get_public_url()

    async def audit(self, action: str, user: str | None, client: str | None = None, **detail: Any) -> None:
        """For what grants something: if this raises, it must not be handed out."""
        await self.pipeline.recorder.audit_writer.write(admin_entry(action, user, **detail)._replace(client=client))

    def audit_later(self, action: str, user: str | None, client: str | None = None, **detail: Any) -> None:
        """For what takes something away, which a failing audit must not hold up."""
        self.pipeline.recorder.audit_writer.write_later(admin_entry(action, user, **detail)._replace(client=client))
