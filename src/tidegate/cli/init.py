"""`tidegate init`"""

import sys
from typing import TYPE_CHECKING

from tidegate.cli import importing, options
from tidegate.cli.consent import Yes, agrees
from tidegate.cli.terminal import say
from tidegate.config import ConfigError
from tidegate.core.text import printable

if TYPE_CHECKING:
    from tidegate.clients.importing.merging import Merger
    from tidegate.clients.survey import Survey


def init(
    yes: Yes = False, config_file: options.ConfigFile = None, data: options.Data = None
) -> None:
    """Import your clients' servers into tidegate.yaml, and offer to connect those clients."""
    from tidegate.clients.files import turn_at
    from tidegate.clients.importing.merging import Merger
    from tidegate.clients.survey import survey_all

    home = importing.home_for(config_file, data)
    with turn_at(home.data):
        merger = Merger(home, surveys := survey_all())
        titles = ", ".join(found.client.title for found in surveys)
        say(f"Found {titles}." if titles else "Found no client's config.")
        importing.show_import(merger, surveys)
        if merger.added and not merger.is_fresh and not agrees("Add these servers?", yes):
            return
        importing.write_import(merger)
        for found in surveys:
            if found.files:
                _offer(found, merger, yes)
    if merger.has_servers:
        say(printable(f"The config is {home.config}. `tidegate labels` shows each tool's labels."))
    else:
        say(printable(f"Add servers to {home.config}."))


def _offer(found: "Survey", merger: "Merger", yes: bool) -> None:
    from tidegate.clients.connecting import plan

    client = found.client
    try:
        changes = plan(found, merger)
        if changes and not (yes or sys.stdin.isatty()):
            say(f"To connect {client.title}, run `tidegate connect {client.name} --yes`.")
            return
        importing.show_changes(client, changes)
        if not changes or agrees(f"Connect {client.title}?", yes):
            importing.make_changes(client, changes, merger.home)
    except ConfigError as error:
        say(f"warning: {client.title} is not connected. {error}")
