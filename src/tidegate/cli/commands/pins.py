"""`tidegate pins`: shows, accepts and dismisses the definitions that wait for review."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tidegate.admin.actions.context import AdminContext
from tidegate.admin.actions.pins_and_labels import decide_reviews, find_reviews
from tidegate.catalog.pins.review import PinReview
from tidegate.cli import options
from tidegate.cli.admin import run_admin
from tidegate.cli.terminal import show, show_json
from tidegate.core.errors import UserError
from tidegate.core.text import escape_invisible, pluralize
from tidegate.runtime.serving.logs import eprint

app = Typer()

Names = Annotated[list[str] | None, Argument(metavar="[WHICH]...", help="A change's id, SERVER__TOOL, or a server.")]
Everything = Annotated[bool, Option("--all", help="All that wait.")]


@app.command("list", hidden=True)
@app.command("diff", hidden=True)
@app.command("show")
def show_(
    names: Names = None,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show what waits, as a diff against what is pinned."""
    storage, config = options.storage(config_file, data), options.try_load_config(config_file)
    reviews = run_admin(storage, find_reviews, config, names)
    if as_json:
        return show_json([review._asdict() | {"id": review.id, "diff": review.diff()} for review in reviews])
    for review in reviews:
        _show_review(review)
    if not reviews:
        return eprint("No definition waits for review.")
    return eprint(f"To accept: tidegate pins accept {' '.join(review.id for review in reviews[:10])}")


options.set_default_command(app, show_)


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

    async def apply(admin: AdminContext) -> list[PinReview]:
        reviews = await find_reviews(admin, config, names)
        reviews = [review for review in reviews if accepts or review.state != "flagged"]
        if names and not reviews:
            raise UserError("Nothing of that name waits. It may have changed again.")
        await decide_reviews(admin, reviews, accept=accepts)
        return reviews

    reviews = run_admin(options.storage(config_file, data), apply)
    for review in reviews if accepts else ():
        _show_review(review)
    eprint(f"{'Accepted' if accepts else 'Dismissed'} {pluralize(len(reviews), 'definition')}.")
    if accepts and config and any(config.servers[review.server].locked is not None for review in reviews):
        eprint("The lock decides what is served: run `tidegate lock`, then `tidegate reload`.")


def _show_review(review: PinReview) -> None:
    flags = f"; the scan finds {', '.join(review.findings)}" if review.findings else ""
    show(f"{escape_invisible(str(review))} is {review.state}{flags} (id {review.id})")
    show("".join(f"  {line[0]} {line[1:]}\n" for line in review.diff()))
