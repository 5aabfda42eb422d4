"""Gathering what the checks judge. The servers are started and listed, and no tool is called."""

import asyncio
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tidegate.app.gateway import PLAIN_CLIENT, Gateway, open_gateway
from tidegate.approvals.allowances import Allowance, select_allowances
from tidegate.catalog.kinds import Kind
from tidegate.catalog.labels import Labeller
from tidegate.catalog.pins.review import Review, select_reviews
from tidegate.catalog.shelf import Item
from tidegate.config import Command, Config
from tidegate.core.call import Caller
from tidegate.core.errors import UserError
from tidegate.core.principal import LOCAL
from tidegate.endpoint.control import command_all
from tidegate.guards.blocks import Blocks
from tidegate.upstream.errors import FailureCode
from tidegate.upstream.health import Health
from tidegate.upstream.server import Server
from tidegate.wire.codec import Object

_OWNER = Caller(LOCAL, PLAIN_CLIENT)


@dataclass(frozen=True)
class Seen:
    """One server, as the owner's account finds it."""

    health: Health
    tools: Sequence[Item]
    labeller: Labeller


@dataclass
class Survey:
    config: Config
    data: Path
    options: Mapping[str, str]
    """Those by which another command finds the same config and data."""
    servers: dict[str, Seen] = field(default_factory=dict)
    reviews: Sequence[Review] = ()
    allowances: Sequence[Allowance] = ()
    blocks: Blocks = field(default_factory=Blocks)
    data_fault: str | None = None
    """Why the data folder could not be opened, and so no server was started."""
    secret_fingerprint: str | None = None
    running: Sequence[Object] | None = None
    """The status of each gateway on this data folder, or None if one does not answer."""

    @property
    def path(self) -> Path:
        assert self.config.path
        return self.config.path

    @property
    def lacks(self) -> dict[str, str]:
        """For each server that a missing variable or file keeps from being read, the message."""
        addresses = {name: server.address for name, server in self.config.servers.items()}
        return {
            name: one.obstacle
            for name, one in addresses.items()
            if isinstance(one, Command) and one.obstacle
        }

    @property
    def ready(self) -> dict[str, Seen]:
        return {name: one for name, one in self.servers.items() if one.health.state == "ready"}

    def command(self, *words: str) -> str:
        options = [word for option in self.options.items() for word in option]
        return f"`{shlex.join(['tidegate', *words, *options])}`"


async def take_survey(survey: Survey, patience: float) -> None:
    await asyncio.gather(_ask_running_gateways(survey, patience), _ask_servers(survey, patience))


async def _ask_running_gateways(survey: Survey, patience: float) -> None:
    try:
        survey.running = await asyncio.wait_for(
            command_all(survey.data, {"do": "status"}), patience
        )
    except (OSError, UserError):
        survey.running = None


async def _ask_servers(survey: Survey, patience: float) -> None:
    try:
        async with open_gateway(survey.config, survey.data, lambda health: None) as gateway:
            survey.servers = await _see_all(gateway, patience)
            survey.blocks = gateway.pipeline.blocks
            survey.secret_fingerprint = gateway.secret.fingerprint
            async with gateway.database.read() as connection:
                survey.reviews = await select_reviews(connection, survey.config.servers)
                survey.allowances = await select_allowances(connection)
    except UserError as error:
        survey.data_fault = str(error)


async def _see_all(gateway: Gateway, patience: float) -> dict[str, Seen]:
    """Servers start a few at a time, so the wait is counted from the last that came up."""
    fleet = gateway.pipeline.fleet
    fleet.start(PLAIN_CLIENT, awaited_for=0)
    servers = {name: server.of(_OWNER) for name, server in fleet.servers.items()}
    looks = {name: asyncio.create_task(_once_settled(one)) for name, one in servers.items()}
    pending = set(looks.values())
    try:
        while pending:
            done, pending = await asyncio.wait(
                pending, timeout=patience, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                break
    finally:
        for look in pending:
            look.cancel()
    return {
        name: _as_it_is(servers[name]) if look in pending else look.result()
        for name, look in looks.items()
    }


async def _once_settled(server: Server) -> Seen:
    await server.settle()
    while server.failure is FailureCode.STILL_LISTING:
        await asyncio.sleep(0.1)
    return _as_it_is(server)


def _as_it_is(server: Server) -> Seen:
    # Taken at once: each new attempt to start a server clears what the last one printed.
    health = replace(server.health(), output=tuple(server.dialer.output.lines()))
    tools = server.shelf_at_hand(_OWNER, Kind.TOOLS).by_name.values()
    return Seen(health, list(tools), server.stock.labeller)
