"""What all the servers of one gateway share."""

from typing import NamedTuple

from tidegate.catalog.pins.book import PinBook
from tidegate.outbound.filters import GatewaySecrets
from tidegate.outbound.taint import Exposer
from tidegate.upstream.accounts.book import AccountBook
from tidegate.upstream.parking import Parking
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.watchers import Watchers


class Surroundings(NamedTuple):
    launcher: Launcher
    watchers: Watchers
    parking: Parking
    book: AccountBook
    pins: PinBook
    secrets: GatewaySecrets
    exposer: Exposer
