"""The words of a notification: who, through which app, which tool, why, and where to decide."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from tidegate.core.text import escape_invisible, pluralize, shorten
from tidegate.core.verdict import Reason
from tidegate.security.approvals.store import Approval
from tidegate.security.guards.flow.rules import HOLD_EXPLANATIONS

MAX_LISTED = 3
MAX_NAME_LENGTH = 64

_EMPHASIS = re.compile(r"(?<![^\W_])(?<!_)_+|_+(?![^\W_])(?!_)")
"""Underscores at either end of a word. Those within one are no markup."""


def compose(listed: Sequence[Approval], total: int, app_names: Mapping[str, str], page_url: str) -> tuple[str, str]:
    """Return the title and the body of a message about `total` holds, of which it describes some."""
    paragraphs = []
    for approval in listed:
        person, client, summary = approval.taint_key.person, approval.taint_key.client, approval.summary
        who = f"{quote_name(person)}, through {quote_name(app_names.get(client, client))}"
        where = f"{page_url}/{approval.id}" if page_url else f"Run: tidegate approvals show {approval.id}"
        why = HOLD_EXPLANATIONS[Reason(summary.reason)]
        paragraphs.append(f"{who}, wants to call {quote_name(summary.subject)}.\nIt is held because {why}.\n{where}")
    if more := total - len(listed):
        where = page_url or "Run: tidegate approvals"
        paragraphs.append(f"And {pluralize(more, 'more call')}.\n{where}")
    title = "A call waits for approval" if total == 1 else f"{total:,} calls wait for approval"
    return f"Tidegate: {title}", "\n\n".join(paragraphs)


def quote_name(name: str) -> str:
    """Quote a name that someone else chose, so that no service finds markup, a link or a mention in it.

    Services differ in what they escape, and many make a link of anything with a dot. So only letters, digits, spaces,
    hyphens and the underscores within a word are kept.
    """
    name = escape_invisible(shorten(name, MAX_NAME_LENGTH))
    kept = (char if unicodedata.category(char)[0] in "LMN" or char in " -_@…" else "·" for char in name)
    return f"`{_EMPHASIS.sub('·', ''.join(kept)).replace('@', '(at)')}`"
