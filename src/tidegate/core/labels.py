"""The labels that the flow guard goes by: what a source's text holds, and what a call does."""

from collections.abc import Mapping
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from tidegate.core.text import escape_invisible, shorten


class DataLabel(StrEnum):
    """A kind of text that a source may return."""

    UNTRUSTED = "untrusted"
    """An outsider can write it."""
    PRIVATE = "private"
    SECRET = "secret"


class Effect(StrEnum):
    """What a call does to the world."""

    READ = "read"
    FETCH = "fetch"
    SEND = "send"
    PAY = "pay"
    GRANT = "grant"
    ADD = "add"
    CHANGE = "change"


class LabelSource(StrEnum):
    """Where a tool's effect came from."""

    CONFIG = "config"
    SHIPPED = "shipped"
    INFERRED = "inferred"


class PathBase(StrEnum):
    """Where a tool that only changes files starts a relative path."""

    ROOTS = "roots"
    """The client's first root, or else the first folder in the server's command."""
    REPOSITORY = "repository"
    """The call's `repo_path`, which itself starts from the working directory."""
    ANY = "any"
    """Its working directory, or any folder that it has been given."""


OUTWARD_EFFECTS = frozenset({Effect.FETCH, Effect.SEND, Effect.PAY, Effect.GRANT})
"""The effects that can carry data to someone else."""
DEFAULT_READS = frozenset({DataLabel.UNTRUSTED, DataLabel.PRIVATE})
"""What a source with no `reads` is taken to hold."""


class ArgumentRole(IntEnum):
    """What inference takes an argument to do. Later roles are stricter."""

    PLAIN = auto()
    SEARCH = auto()
    """Holds search terms, among which a bare domain is no link."""
    MAYBE_SCRIPT = auto()
    """Makes the call a `change` if its value is a database statement."""
    MAYBE_HOST = auto()
    """Is a destination if its value looks like a host."""
    LIKELY_HOST = auto()
    """Is a destination if its value looks like a host, or is any word with a dot."""
    COPY = auto()
    """Is a further destination, such as `bcc`."""
    DESTINATION = auto()
    CONFIGURED = auto()
    """The config names it in `destinations`."""
    OPERATION = auto()
    SIDE_EFFECT = auto()
    """Makes the call a `change` if it is given."""
    SCRIPT = auto()
    """Makes the call a `change` if it is given, as it is a command, code or SQL."""


class InferredArguments(NamedTuple):
    """What inference found in a tool's schema. The effect of each call is worked out from this and its arguments."""

    base_effect: Effect
    """The effect of a call whose arguments do not make it worse."""
    roles: Mapping[str, ArgumentRole]
    """Each argument's role, by name, at any depth."""
    declared: frozenset[str]
    """The names of the top-level arguments."""
    structured: frozenset[str]
    """The names of the arguments whose schema declares properties of their own."""
    read_only_values: Mapping[str, frozenset[str]]
    """By operation argument, the values that only read."""
    required_operations: frozenset[str]
    """The operation arguments whose default may write."""
    destinations: tuple[str, ...]


class Labels(NamedTuple):
    """The labels of a tool or server.

    None means that nobody gave one. A listed tool always has an effect and a source.
    """

    reads: frozenset[DataLabel] | None = None
    effect: Effect | None = None
    destinations: tuple[str, ...] | None = None
    """Dotted paths into the arguments."""
    needs_approval: bool = False
    source: LabelSource | None = None
    reason: str = ""
    """Why it has this effect: one short, printable phrase, for a person or a model."""
    is_doubtful: bool = False
    """Whether the effect was inferred from so little that a person should look at it."""
    arguments: InferredArguments | None = None
    """Set with an inferred effect, which is then the worst that the schema provides for.

    A `change` from any source has this too, as it limits what an allowance covers.
    """
    path_base: PathBase | None = None
    """Set if the tool does nothing but change the files that it is given."""

    may_only_read: bool = False
    """Whether the effect was inferred, and nothing in the definition plainly says that the tool does more than read."""
    is_corrected: bool = False
    """Whether a person has said from a held call that it only reads."""

    @property
    def is_judged_by_call(self) -> bool:
        """Whether each call's arguments can make its effect worse."""
        return self.is_corrected or self.source is LabelSource.INFERRED

    def as_corrected(self) -> "Labels":
        """Return the labels once a person has said that the tool only reads. A plain write keeps its own."""
        if not (self.may_only_read and self.arguments):
            return self
        return self._replace(
            effect=Effect.READ,
            source=LabelSource.CONFIG,
            reason="set from a held call, and its arguments are still checked",
            is_doubtful=False,
            arguments=self.arguments._replace(base_effect=Effect.READ),
            may_only_read=False,
            is_corrected=True,
        )

    def with_defaults(self, defaults: "Labels") -> "Labels":
        """Fill in what is missing from `defaults`.

        The effect's source and reason come from wherever the effect does.
        """
        return (self if self.effect else defaults)._replace(
            reads=defaults.reads if self.reads is None else self.reads,
            destinations=defaults.destinations if self.destinations is None else self.destinations,
            needs_approval=self.needs_approval or defaults.needs_approval,
            arguments=self.arguments or defaults.arguments,
            path_base=self.path_base or defaults.path_base,
        )


NO_LABELS = Labels()


def argument_key(name: str) -> str:
    """Normalize an argument's name as servers match it: some parsers ignore case, and a form's `cc[]` is `cc`."""
    return name.casefold().replace("[]", "")


def quote_name(name: str) -> str:
    """Quote a name from a server or a model, shortened and escaped so that it is safe in a message."""
    return f"`{shorten(escape_invisible(name[:41]), 40).replace('`', '')}`"
