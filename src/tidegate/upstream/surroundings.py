"""What all the servers of one gateway share."""

from typing import NamedTuple

from tidegate.catalog.pins.book import PinStore
from tidegate.outbound.filters import GatewaySecrets
from tidegate.outbound.taint import TaintTracker
from tidegate.upstream.accounts.book import AccountIndex
from tidegate.upstream.parking import SuspendedCalls
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.watchers import NotificationHub


class UpstreamDeps(NamedTuple):
    launcher: Launcher
    notification_hub: NotificationHub
    suspended_calls: SuspendedCalls
    account_index: AccountIndex
    pins: PinStore
    secrets: GatewaySecrets
    taint_tracker: TaintTracker
