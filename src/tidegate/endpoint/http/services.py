"""What the routes beside MCP work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tidegate.audit.trail import admin_entry
from tidegate.config.model import Config
from tidegate.endpoint.http.site import Site
from tidegate.pipeline import Pipeline
from tidegate.store.database import Database
from tidegate.store.following import Follower
from tidegate.store.secret import Secret


@dataclass(frozen=True)
class Services:
    pipeline: Pipeline
    database: Database
    secret: Secret
    follower: Follower
    current_site: Callable[[], Site]
    asks_for_keys: bool

    @property
    def config(self) -> Config:
        return self.pipeline.snapshot.config

    @property
    def site(self) -> Site:
        return self.current_site()

    async def record(
        self, action: str, user: str | None, client: str | None = None, **detail: Any
    ) -> None:
        """For what grants something: if this raises, it must not be handed out."""
        await self.pipeline.recorder.trail.write(
            admin_entry(action, user, **detail)._replace(client=client)
        )

    def note(self, action: str, user: str | None, client: str | None = None, **detail: Any) -> None:
        """For what takes something away, which a failing audit must not hold up."""
        self.pipeline.recorder.trail.note(
            admin_entry(action, user, **detail)._replace(client=client)
        )
