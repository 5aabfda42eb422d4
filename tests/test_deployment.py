"""The files that deploy the gateway say only what the product understands."""

import json
import re
import shlex
import tomllib

import pytest
from ruamel.yaml import YAML
from typer.main import get_command

from tests.support.paths import ROOT
from tidegate.cli import app
from tidegate.cli.options import DEFAULT_PORT
from tidegate.config import load_config

DOCKERFILE = (ROOT / "Dockerfile").read_text()
UNIT = (ROOT / "deploy/tidegate.service").read_text()
GUIDE = (ROOT / "docs/deployment.md").read_text()
COMPOSE = ROOT / "deploy/compose"


def documents(path):
    return list(YAML(typ="safe").load_all(path))


def commands():
    yield json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1])
    for line in re.findall(r"^Exec\w+=\S+/tidegate (.*)", UNIT, re.M):
        yield shlex.split(line)
    for line in re.findall(r"\btidegate ((?:keys|db|audit|check|reload)\b[^`\n]*)", GUIDE):
        yield shlex.split(line, comments=True)


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_each_command_parses(words):
    command, words = get_command(app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("tidegate", words)


def test_the_compose_config_loads_with_the_variables_that_a_replica_gets():
    [compose] = documents(COMPOSE / "compose.yaml")
    names = compose["services"]["gateway-1"]["environment"]
    environ = dict.fromkeys(names, "x" * 32) | {"PUBLIC_URL": "https://mcp.example.com"}

    config = load_config(COMPOSE / "config/tidegate.yaml", environ)

    assert config.database and config.cache and config.servers and not config.unusable
    balanced = re.findall(r"server (\S+):(\d+)", (COMPOSE / "nginx.conf").read_text())
    replicas = [name for name, service in compose["services"].items() if "build" in service]
    assert balanced == [(name, str(DEFAULT_PORT)) for name in replicas]
    for name in re.findall(r"\$\{(\w+)", (COMPOSE / "compose.yaml").read_text()):
        assert f"\n{name}=" in GUIDE


def test_the_kubernetes_config_loads_where_the_image_looks_for_it(tmp_path):
    config_map, deployment, _ = documents(ROOT / "deploy/kubernetes.yaml")
    [(name, text)] = config_map["data"].items()
    (tmp_path / name).write_text(text)
    environ = dict.fromkeys(("TIDEGATE_SECRET", "DB_PASSWORD", "CACHE_PASSWORD"), "x" * 32)

    config = load_config(tmp_path / name, environ)

    assert config.database and config.cache and config.servers and not config.unusable
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert f"TIDEGATE_CONFIG={mounts['config']}/{name}" in DOCKERFILE
    assert container["ports"][0]["containerPort"] == DEFAULT_PORT


def test_the_image_is_built_from_what_the_project_has():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"--extra (\w+)", DOCKERFILE)) <= set(project["optional-dependencies"])
    uv = re.search(r"^UV_VERSION=(.*)", (ROOT / "scripts/setup").read_text(), re.M)[1]
    assert f"uv=={uv}\n" in DOCKERFILE
    assert f"HTTPConnection('127.0.0.1', {DEFAULT_PORT})" in DOCKERFILE
    copied = " ".join(re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.M)).split()
    assert set(copied) == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert {project["readme"], *project["license-files"]} <= set(copied)
