"""Strings that leave the process, found in the source by their form and not by their place."""

import ast
import re
from pathlib import Path

import pytest

from tests.contracts.golden_files import check_lines
from tests.support.paths import ROOT


@pytest.fixture(scope="module")
def modules():
    """The syntax nodes of each source file."""
    files = (ROOT / "src").rglob("*.py")
    return [list(ast.walk(ast.parse(file.read_text()))) for file in files]


@pytest.fixture(scope="module")
def strings(modules):
    """The string literals of each source file, without its docstrings."""
    found = []
    for nodes in modules:
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        values = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
        texts = {value for value in values if isinstance(value, str)}
        found.append(texts | {one.decode("latin-1") for one in values if isinstance(one, bytes)})
    return found


def members_beside(modules, member):
    """Names and values of the one enum that has this member."""
    classes = [node for nodes in modules for node in nodes if isinstance(node, ast.ClassDef)]
    bodies = [
        {line.targets[0].id: line.value for line in one.body if isinstance(line, ast.Assign)}
        for one in classes
        if any("Enum" in ast.unparse(base) for base in one.bases)
    ]
    [members] = [body for body in bodies if member in body]
    return members


def values_beside(modules, member):
    members = members_beside(modules, member).items()
    return sorted(getattr(value, "value", name.lower()) for name, value in members)


def test_reason_codes(modules):
    check_lines("reason-codes.txt", values_beside(modules, "TAINTED_CHANGE"))


def test_doctor_codes_for_a_server_that_fails(modules):
    check_lines("server-failure-codes.txt", values_beside(modules, "PROGRAM_MISSING"))


def test_lint_codes_and_levels(modules):
    members = members_beside(modules, "UNUSABLE_DEFINITION").items()
    check_lines("lint-codes.txt", sorted(f"{n.lower()} {v.elts[0].value}" for n, v in members))


def test_environment_variables(strings):
    names = re.findall(r"_?TIDEGATE_[A-Z_]+", " ".join(set().union(*strings)))
    check_lines("environment-variables.txt", sorted(set(names)))


def test_meta_keys(modules, strings):
    joined = {
        f"tidegate/{node.right.value}"
        for nodes in modules
        for node in nodes
        if isinstance(node, ast.BinOp) and getattr(node.left, "id", "") == "GATEWAY_META"
    }
    spelt = filter(re.compile(r"(notifications/)?tidegate/\w*").fullmatch, set().union(*strings))
    check_lines("meta-keys.txt", sorted({*joined, *spelt}))


def test_key_derivation_labels(strings):
    """A label is a purpose and a version. With another label, nothing that was sealed opens."""
    is_label = re.compile(r"[a-z][A-Za-z]+( [a-z]+)? \d").fullmatch
    check_lines("derivation-labels.txt", sorted(filter(is_label, set().union(*strings))))


def test_replica_topics(modules):
    topics = [
        value.value
        for nodes in modules
        for node in nodes
        if isinstance(node, ast.Assign) and re.search(r"TOPIC\b", ast.unparse(node.targets[0]))
        for value in ast.walk(node.value)
        if isinstance(value, ast.Constant)
    ]
    check_lines("replica-topics.txt", sorted(topics))


def test_required_strings(strings):
    lines = Path(__file__).with_name("required_strings.txt").read_text().splitlines()
    groups = [set(line.split(", ")) for line in lines if line and not line.startswith("#")]
    assert [group for group in groups if not any(map(group.issubset, strings))] == []
