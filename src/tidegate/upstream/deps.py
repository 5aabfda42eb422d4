"""What all the servers of one gateway share."""

from typing import NamedTuple

from tidegate.catalog.pins.store import PinStore
from tidegate.security.filters.chain import GatewaySecrets
from tidegate.security.taint.tracker import TaintTracker
from tidegate.upstream.accounts.index import AccountIndex
from tidegate.upstream.notification_hub import NotificationHub
from tidegate.upstream.process.launcher import Launcher
from tidegate.upstream.questions.suspended_calls import SuspendedCalls


class UpstreamDeps(NamedTuple):
    launcher: Launcher
    notification_hub: NotificationHub
    suspended_calls: SuspendedCalls
    account_index: AccountIndex
    pins: PinStore
    secrets: GatewaySecrets
    taint_tracker: TaintTracker
