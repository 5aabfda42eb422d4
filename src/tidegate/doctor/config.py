"""What reading the config has brought up."""

from collections.abc import Iterator

from tidegate.config.document import SkipNote
from tidegate.core.advice import Advice, Level
from tidegate.doctor.report import Fine, Outcome
from tidegate.doctor.survey import Survey
from tidegate.doctor.wording import advice_from, on_server

_IF_NOT_MEANT = "Change that line, unless this is what you meant."


def check_config(survey: Survey) -> Iterator[Outcome]:
    config, path = survey.config, str(survey.path)
    for name, problem in config.unusable.items():
        yield advice_from("error", "config_invalid", name, problem, "Correct or remove the entry.")
    for note in config.notes:
        level: Level = "note" if isinstance(note, SkipNote) else "warning"
        yield advice_from(level, "config_remark", path, note, _IF_NOT_MEANT)
    if not config.servers:
        example = on_server("NAME", url="https://mcp.example.com/mcp")
        yield Advice("warning", "no_servers", path, "It has no server.", f"Add one:{example}")
    elif not (config.unusable or survey.lacks):
        yield Fine(path, "The config is valid.")
