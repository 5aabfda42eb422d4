import os
import re
import subprocess
import sys

import pytest


def test_a_command_that_needs_no_database_or_server_imports_neither():
    program = "import sys, tidegate.cli, tidegate.security.audit.store; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"sqlalchemy", "uvicorn", "cryptography", "jinja2", "openai"} & set(loaded) == set()


def imported_by(*arguments, **variables):
    program = (
        "import atexit, sys, tidegate.cli;"
        "atexit.register(lambda: print('\\n', *sys.modules, file=sys.stderr));"
        "tidegate.cli.main()"
    )
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.stdout + done.stderr, done.stderr.splitlines()[-1].split()


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        (["--help"], {}, "Undo a block."),
        (["--version"], {}, "tidegate 0."),
        (["statsu"], {}, "Did you mean 'status'"),
        ([], {"_TIDEGATE_COMPLETE": "complete_bash", "COMP_WORDS": "tidegate st", "COMP_CWORD": "1"}, "status\nstop"),
    ],
)
def test_naming_the_commands_imports_none_of_them(arguments, variables, expected):
    output, loaded = imported_by(*arguments, **variables)
    assert expected in output
    assert [name for name in loaded if name.startswith("tidegate.cli.commands.")] == []


def test_status_imports_no_database(tmp_path):
    output, loaded = imported_by("status", "--data", tmp_path)
    assert "No gateway is running" in output
    assert "sqlalchemy" not in loaded


def test_the_bridge_that_each_app_window_starts_imports_no_gateway(tmp_path):
    (config := tmp_path / "tidegate.yaml").write_text("servers: {}")
    output, loaded = imported_by("stdio", "--client", "cursor", "--config", config, "--data", tmp_path / "data")
    assert "cursor has no key" in output
    assert {"sqlalchemy", "tidegate.pipeline"} & set(loaded) == set()


def test_only_the_modules_of_an_extra_need_its_libraries():
    program = """
import importlib, pkgutil, sys, tidegate
extras = "asyncpg huggingface_hub numpy onelogin onnxruntime openai opentelemetry.sdk tokenizers valkey"
sys.modules.update(dict.fromkeys(extras.split()))
for module in pkgutil.walk_packages(tidegate.__path__, "tidegate."):
    try:
        if not module.name.endswith(("__main__", "migrations.env")):
            importlib.import_module(module.name)
    except ImportError:
        print(module.name)
"""
    failed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "tidegate.store.cluster.valkey" in failed
    assert [name for name in failed if not re.search(r"postgres|valkey|saml|chat|search\.(hybrid|model)", name)] == []
