"""Reports the errors and notes from loading the config."""

from collections.abc import Iterator

from tidegate.config.document import SkipNote
from tidegate.core.advice import Advice, Level
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult, PassedCheck, advice_from_message, server_yaml

_CONFIG_NOTE_FIX = "Change that line, unless this is what you meant."


def check_config(diag: Diagnostics) -> Iterator[CheckResult]:
    config, path = diag.config, str(diag.path)
    for name, problem in config.unusable.items():
        yield advice_from_message("error", "config_invalid", name, problem, "Correct or remove the entry.")
    for note in config.notes:
        level: Level = "note" if isinstance(note, SkipNote) else "warning"
        yield advice_from_message(level, "config_remark", path, note, _CONFIG_NOTE_FIX)
    if not config.servers:
        example = server_yaml("NAME", url="https://mcp.example.com/mcp")
        yield Advice("warning", "no_servers", path, "It has no server.", f"Add one:{example}")
    elif not (config.unusable or diag.missing_values):
        yield PassedCheck(path, "The config is valid.")
