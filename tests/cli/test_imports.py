import subprocess
import sys


def test_a_command_that_needs_no_database_or_server_imports_neither():
    program = "import sys, tidegate.cli, tidegate.security.audit.store.base; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"sqlalchemy", "uvicorn", "cryptography", "jinja2", "openai"} & set(loaded) == set()
