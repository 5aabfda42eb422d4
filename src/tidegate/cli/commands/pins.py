"""`tidegate pins`: shows, accepts and dismisses the definitions that wait for review."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tidegate.admin.actions.context import AdminContext
from tidegate.admin.actions.pins_and_labels import decide_reviews, find_reviews
from tidegate.catalog.pins.edits import Span
from tidegate.catalog.pins.review import ServerReview
from tidegate.catalog.pins.summary import summarize
from tidegate.cli import options
from tidegate.cli.admin import run_admin
from tidegate.cli.terminal import show, show_json
from tidegate.config import Config
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible, pluralize
from tidegate.runtime.serving.logs import eprint

_MAX_SHORT_DIFFS, _MAX_SHORT_LINES = 5, 30
"""A diff within these is printed below its summary."""
_MARKS = {"removed": "[-{}-]", "added": "{{+{}+}}"}
_MARK = re.compile(r"(?<=\[)-|(?<=-)\]|(?<=\{)\+|(?<=\+)\}")

app = Typer()

Names = Annotated[list[str] | None, Argument(metavar="[WHICH]...", help="An id, SERVER__TOOL, or a server.")]
Everything = Annotated[bool, Option("--all", help="All that wait.")]


@app.command("list")
def list_(
    names: Names = None,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Sum up what waits at each server. This is the default."""
    _show_waiting(names, as_json, config_file, data, _show_summary)


@app.command("diff", hidden=True)
@app.command("show")
def show_(
    names: Names = None,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show what waits, as a diff against what is pinned."""
    _show_waiting(names, as_json, config_file, data, lambda review, _: _show_diff(review))


options.set_default_command(app, list_)


@app.command()
def accept(
    names: Names = None,
    everything: Everything = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Serve them as they are now. An id accepts only the very text that was shown."""
    _accept_or_dismiss(names, everything, config_file, data, accepts=True)


@app.command()
def dismiss(
    names: Names = None,
    everything: Everything = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Forget a change that its server has undone. One that it has not comes back."""
    _accept_or_dismiss(names, everything, config_file, data, accepts=False)


def _accept_or_dismiss(
    names: list[str] | None, everything: bool, config_file: Path | None, data: Path | None, *, accepts: bool
) -> None:
    if not (names or everything):
        raise UserError("Name what `tidegate pins` shows, or give --all.")
    config = options.try_load_config(config_file)

    async def apply(admin: AdminContext) -> tuple[list[ServerReview], int]:
        reviews = await find_reviews(admin, config, names)
        chosen = [one for review in reviews for one in review.waiting if accepts or one.state != "flagged"]
        if names and not chosen:
            raise UserError("Nothing of that name waits. It may have changed again: see `tidegate pins`.")
        await decide_reviews(admin, chosen, accept=accepts)
        return reviews, len(chosen)

    reviews, count = run_admin(options.storage(config_file, data), apply)
    for review in reviews if accepts else ():
        if review.id not in (names or ()):  # Whoever has the id has read the summary.
            _show_summary(review, config)
    eprint(f"{'Accepted' if accepts else 'Dismissed'} {pluralize(count, 'definition')}.")
    if accepts and config and any(config.servers[review.server].locked is not None for review in reviews):
        eprint("The lock decides what is served: run `tidegate lock`, then `tidegate reload`.")


def _show_waiting(
    names: list[str] | None,
    as_json: bool,
    config_file: Path | None,
    data: Path | None,
    show_review: Callable[[ServerReview, Config | None], None],
) -> None:
    storage, config = options.storage(config_file, data), options.try_load_config(config_file)
    reviews = run_admin(storage, find_reviews, config, names)
    if as_json:
        waiting = (one for review in reviews for one in review.waiting)
        return show_json([one._asdict() | {"id": one.id, "diff": one.diff()} for one in waiting])
    where = options.repeated(config_file, data)
    for review in reviews:
        show_review(review, config)
        is_whole = not names or review.server in names or review.id in names
        ids = [review.id] if is_whole else [one.id for one in review.waiting]
        if show_review is _show_summary and not _is_short(review):
            eprint(f"The full diff: tidegate pins show {shlex.quote(review.server)}{where}")
        eprint(
            f"To accept {'all of this' if review.waiting[1:] else 'it'}: tidegate pins accept {' '.join(ids)}{where}"
        )
    return None if reviews else eprint("No definition waits for review.")


def _show_summary(review: ServerReview, config: Config | None) -> None:
    summary = summarize(review, config.servers.get(review.server) if config else None)
    show(f"{review.server}: {summary.headline}\n")
    for topic, points in summary.points.items():
        show(topic)
        for point in points:
            text = f": {''.join(map(_marked, point.text))}" if point.text else "."
            show(f"  {point.names}\n    {point.statement}{text}")
        show("")
    if _is_short(review):
        _show_diff(review)


def _marked(span: Span) -> str:
    """Mark words as `git diff --word-diff` does. Marks in the text are escaped, or it could pass for removed."""
    text = _MARK.sub(r"\\\g<0>", span.text)
    space = " " * text.startswith(" ")
    return text if span.mark == "kept" else space + _MARKS[span.mark].format(text.removeprefix(space))


def _is_short(review: ServerReview) -> bool:
    return (
        len(review.waiting) <= _MAX_SHORT_DIFFS and sum(len(one.diff()) for one in review.waiting) <= _MAX_SHORT_LINES
    )


def _show_diff(review: ServerReview) -> None:
    for one in review.waiting:
        flags = f"; the scan finds {', '.join(one.findings)}" if one.findings else ""
        show(f"{escape_invisible(str(one))} is {one.state}{flags} (id {one.id})")
        show("".join(f"  {line[0]} {line[1:]}\n" for line in one.diff()))
