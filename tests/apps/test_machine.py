"""What keeps the real apps and their servers off the network."""

from tests.apps.machine import Machine
from tests.support import prefork


def test_a_forked_program_is_in_the_machines_network_too(tmp_path):
    (script := tmp_path / "network.py").write_text("import os; print(os.readlink('/proc/self/ns/net'))")
    with Machine(tmp_path) as machine:
        assert machine.run(prefork.sdk_python(), script) == machine.run("readlink", "/proc/self/ns/net")
