"""The command line and the config's schema."""

import json
from typing import Literal, get_args, get_origin

import typer

from tests.contracts.golden_files import check_lines, check_schema
from tests.support.gateway import run_tidegate
from tidegate.cli import app


def test_commands_arguments_and_flags():
    command = typer.main.get_command(app)
    check_lines("commands.txt", described("tidegate", command, command.context_class(command)))


def test_config_schema():
    check_schema("config-schema.json", json.loads(run_tidegate("schema").stdout))


def described(path, command, context):
    yield path + " (hidden)" * command.hidden
    # Arguments go by their position, and have no name that a caller could depend on.
    lines = [f"    {parameter_line(one)}" for one in command.params]
    yield from (line for line in lines if "-" not in line.split()[0])
    yield from sorted(line for line in lines if "-" in line.split()[0])
    if hasattr(command, "list_commands"):
        for name in sorted(command.list_commands(context)):
            yield from described(f"{path} {name}", command.get_command(context, name), context)


def parameter_line(parameter):
    is_option = parameter.param_type_name == "option"
    kind = parameter.type_descriptor.annotation
    facts = {
        "choices": "|".join(get_args(kind)) if get_origin(kind) is Literal else None,
        "default": None if parameter.default is False else parameter.default,
        "min": parameter.min,
        "max": parameter.max,
        "env": parameter.envvar,
    }
    marks = {
        "VALUE": is_option and not parameter.is_flag,
        "required": parameter.required,
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "hidden": parameter.hidden,
    }
    words = [*parameter.opts, *parameter.secondary_opts] if is_option else ["ARGUMENT"]
    words += [mark for mark, holds in marks.items() if holds]
    words += [f"{name}={value!r}" for name, value in facts.items() if value is not None]
    return " ".join(words)
