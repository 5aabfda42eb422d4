"""`tidegate console`"""

from tidegate.cli import options
from tidegate.cli.commands.login import Browser, Groups, User, check_names, issue_login_link
from tidegate.config import Config
from tidegate.core.principal import OWNER
from tidegate.runtime.serving import signals


def console(
    user: User = OWNER,
    groups: Groups = None,
    browser: Browser = True,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Open the running gateway's console, signed in by a one-time link."""
    check_names(user, groups)
    storage = options.storage(config_file, data)
    signals.run_async(issue_login_link(Config({}), storage, user, groups or [], browser, next_path="/console"))
