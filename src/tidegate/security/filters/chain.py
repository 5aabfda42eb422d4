"""The one chain of filters. Each is pure, and all see everything that a server says."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from tidegate.config.model import Config
from tidegate.config.servers import ServerConfig
from tidegate.core.markers import RemovalKind
from tidegate.security import scan
from tidegate.security.filters.secrets import SecretMasker, global_secrets, server_secrets
from tidegate.security.scan import ScanFinding


class Outbound(Enum):
    RESULT = auto()
    ERROR = auto()
    QUESTION = auto()
    PROGRESS = auto()
    LOG = auto()
    TASK_STATUS = auto()
    UPDATE = auto()
    """That a resource has changed, or that a person is done at a link."""
    DEFINITION = auto()
    INSTRUCTIONS = auto()


_DESCRIPTION_KINDS = (Outbound.DEFINITION, Outbound.INSTRUCTIONS)
_DIAGNOSTIC_KINDS = (Outbound.ERROR, Outbound.PROGRESS, Outbound.LOG, Outbound.TASK_STATUS)
"""Nobody writes these back, so whatever might be a secret is masked in them."""


class OutboundMessage(Struct):
    """One thing that a server has said, and what the filters have made of it so far."""

    kind: Outbound
    value: Any
    data: bytes
    """The value as JSON, which is far quicker to search than its strings."""
    maskers: Sequence[SecretMasker]
    findings: frozenset[ScanFinding] = frozenset()
    removed: tuple[RemovalKind, ...] = ()

    @property
    def is_large(self) -> bool:
        """Filtering it could hold up other calls, so that is done off the event loop."""
        return len(self.data) > scan.MAX_INLINE_BYTES

    def replace(self, value: Any, removed: RemovalKind | None = None) -> None:
        if value is not self.value:
            self.value, self.data = value, scan.searchable_json(value)
            self.removed += (removed,) if removed and removed not in self.removed else ()


def mask_secrets(message: OutboundMessage) -> None:
    for masker in message.maskers:
        if any(map(message.data.__contains__, masker.needles)):
            message.replace(masker.mask(message.value, message.data), RemovalKind.SECRET)


def scan_text(message: OutboundMessage) -> None:
    """Notes what the scan finds, and puts a marker in place of hidden text.

    A description is never written back, so it loses every invisible character instead. Its
    findings are made when it is pinned, since they decide whether it is served at all.
    """
    if message.kind in _DESCRIPTION_KINDS:
        message.replace(scan.strip_invisible(message.value))
    else:
        marked, message.findings = scan.scan_result(message.value, message.data)
        if message.findings:
            message.replace(marked, RemovalKind.HIDDEN_TEXT)


# Masking comes first: a secret that the caller never gets must not count as one that it has read.
FILTERS: tuple[Callable[[OutboundMessage], None], ...] = (mask_secrets, scan_text)


def run_filters(message: OutboundMessage) -> OutboundMessage:
    for one in FILTERS:
        one(message)
    return message


class GatewaySecrets:
    """What is masked in the words of every server. A reload replaces it in place."""

    def __init__(self, config: Config, master_secret: str) -> None:
        self._master_secret = master_secret
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.masker = SecretMasker(
            {self._master_secret, *global_secrets(config)}, [self._master_secret], masks_api_keys=True
        )


class FilterChain:
    """The filters, with the secrets of one server."""

    def __init__(self, server: ServerConfig, gateway: GatewaySecrets) -> None:
        self._gateway = gateway
        self._secrets, self._possible_secrets = server_secrets(server), server.secrets
        self.set_tokens(())

    def set_tokens(self, tokens: Sequence[str]) -> None:
        """Those that the gateway has sent it lately, on an account's behalf."""
        secrets = self._secrets.union(tokens)
        self._server_maskers = (SecretMasker(secrets, secrets),) if secrets else ()
        doubtful = self._possible_secrets - secrets
        self._diagnostic_maskers = (SecretMasker(doubtful, ()),) if doubtful else ()

    def make_message(self, kind: Outbound, value: Any) -> OutboundMessage:
        """Ready for `run_filters`."""
        maskers = (*self._server_maskers, self._gateway.masker)
        if self._diagnostic_maskers and kind in _DIAGNOSTIC_KINDS:
            maskers += self._diagnostic_maskers
        return OutboundMessage(kind, value, scan.searchable_json(value), maskers)

    def apply(self, kind: Outbound, value: Any) -> Any:
        return run_filters(self.make_message(kind, value)).value
