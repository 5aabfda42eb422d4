"""While the audit cannot be written, a command grants nothing, and still takes things away."""

import json
import sqlite3
from contextlib import closing

from tests.support.gateway import run_tidegate


def test_nothing_is_granted_and_a_revocation_goes_through(tmp_path):
    def tidegate(*arguments):
        return run_tidegate(*arguments, "--data", tmp_path / "data", cwd=tmp_path, env={"HOME": str(tmp_path)})

    key = json.loads(tidegate("keys", "create", "alice", "--json").stdout)
    with closing(sqlite3.connect(tmp_path / "data/tidegate.db")) as database:
        database.execute("CREATE TRIGGER refuse BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'refused'); END")

    for revocation in (tidegate("keys", "revoke", key["id"]), tidegate("block", "user:alice")):
        assert revocation.returncode == 1
        assert "The audit record could not be written" in revocation.stderr
    for grant in (tidegate("keys", "create", "bob"), tidegate("unblock", "user:alice")):
        assert (grant.returncode, grant.stdout) == (1, "")
        assert "The audit record could not be written" in grant.stderr

    [stored] = json.loads(tidegate("keys", "list", "--json").stdout)
    assert stored["revoked_at"]
    assert [one["target"] for one in json.loads(tidegate("block", "--json").stdout)] == ["user:alice"]
