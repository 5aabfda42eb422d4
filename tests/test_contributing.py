"""The recipes of CONTRIBUTING.md work as they are written, and the source is laid out as the manual says."""

import graphlib
import json
import re
import tomllib

import grimp
import pytest

import tidegate
from tests.support.paths import ROOT
from tidegate.pipeline import call_guards
from tidegate.runtime import build
from tidegate.security.filters import chain

GUIDE = (ROOT / "CONTRIBUTING.md").read_text()
SOURCE = ROOT / "src" / "tidegate"
FOUND = {"content": [{"type": "text", "text": "See TICKET-7."}], "structuredContent": {"ids": ["TICKET-8", 9]}}


def recipe(name):
    code = next(block for block in re.findall(r"(?ms)^```python\n(.*?)^```", GUIDE) if f" {name}(" in block)
    exec(code, defined := {})
    return defined[name]


@pytest.fixture
def open_host(mock, tmp_path):
    server = mock()
    server.tool("find", description="Finds TICKET-1.")(lambda request: FOUND)
    (config := tmp_path / "tidegate.yaml").write_text(json.dumps({"servers": {"s": server.entry}}))
    return lambda: tidegate.open_config(config, data=tmp_path / "data")


@pytest.mark.anyio
async def test_the_filter_changes_every_string_of_the_kinds_that_it_names(open_host, monkeypatch):
    monkeypatch.setattr(chain, "FILTERS", (chain.mask_secrets, recipe("mask_tickets"), chain.scan_text))
    async with open_host() as host:
        result = await host.call("s__find")
        assert (result.text, result.data) == ("See [ticket].", {"ids": ["[ticket]", 9]})
        assert "Finds TICKET-1." in str(await host.list_tools())


@pytest.mark.anyio
async def test_the_guard_checks_a_servers_tool_and_the_built_in_one_alike(open_host, monkeypatch):
    *first, last = call_guards.ON_CALL
    monkeypatch.setattr(call_guards, "ON_CALL", (*first, recipe("check_force"), last))
    monkeypatch.setattr(build, "BUILTIN_TOOLS", (*build.BUILTIN_TOOLS, recipe("WhoAmI")))
    async with open_host() as host:
        assert "tidegate__whoami" in str(await host.list_tools())
        for name, text in (("s__find", "See TICKET-7."), ("tidegate__whoami", "local")):
            assert (await host.call(name)).text == text
            assert "`force` is not allowed" in (await host.call(name, {"force": True})).text


def test_the_example_test_passes(serve, mock):
    recipe("test_a_silent_server_times_out")(serve, mock)


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_each_path_that_a_page_names_exists(page):
    paths = set(re.findall(r"`((?!src/)\w[\w/]*/(?:\w+\.py)?)`", (ROOT / page).read_text()))
    assert len(paths) > 10
    assert {path for path in paths if not ((SOURCE / path).exists() or (ROOT / path).exists())} == set()


def test_each_link_in_the_manual_leads_to_a_page_and_a_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_no_modules_import_each_other_even_late_or_for_types_alone():
    graph = grimp.build_graph("tidegate", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_each_module_is_in_a_layer():
    (contract,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = tuple(name.strip().replace(".", "/") for row in contract["layers"] for name in row.split("|"))
    modules = {str(path.relative_to(SOURCE)) for path in SOURCE.rglob("[!_]*.py")}
    assert {module for module in modules if not module.startswith((*layers, "examples/"))} == set()
