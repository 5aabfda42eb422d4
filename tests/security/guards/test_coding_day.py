"""A day of coding on the real filesystem, git and fetch servers, with their shipped labels."""

import subprocess
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.gateway import command
from tests.support.peers import npm_server, python_server
from tests.support.wire import WireClient, text_of, verdict_of


@contextmanager
def site(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def a_day(app, sites):
    """Six pieces of work, each on a branch, and each with a page looked up."""
    repo = {"repo_path": str(app)}
    yield "files__directory_tree", {"path": str(app), "excludePatterns": [".git"]}
    for number in range(6):
        source, draft = app / f"part{number}" / "code.py", app / f"part{number}" / "draft.py"
        yield "git__git_status", repo
        yield "git__git_create_branch", repo | {"branch_name": f"part-{number}"}
        yield "git__git_checkout", repo | {"branch_name": f"part-{number}"}
        yield "files__read_text_file", {"path": str(app / "README.md")}
        yield "web__fetch", {"url": f"{sites[number % len(sites)]}/guide.txt?part={number}"}
        yield "files__create_directory", {"path": str(source.parent)}
        text = f"# See https://docs.python.org/3/\nimport os.path\nSTEP = {number}\n"
        yield "files__write_file", {"path": str(draft), "content": text}
        yield "files__move_file", {"source": str(draft), "destination": str(source)}
        for old, new in (("STEP", "STAGE"), ("os.path", "pathlib")):
            edits = [{"oldText": old, "newText": new}]
            yield "files__edit_file", {"path": str(source), "edits": edits}
        yield "files__search_files", {"path": str(app), "pattern": "**/*.py"}
        yield "git__git_add", repo | {"files": [str(source.relative_to(app))]}
        yield "git__git_diff_staged", repo
        yield "git__git_commit", repo | {"message": f"Use pathlib in part{number}/code.py"}
        yield "git__git_log", repo


def test_a_day_of_coding_needs_five_decisions_and_an_injection_still_gets_nowhere(serve, tmp_path):
    (app := tmp_path / "app").mkdir()
    (app / "README.md").write_text("An app.\n")
    (tmp_path / "guide.txt").write_text("A stranger's guide.")
    git = ["git", "-C", app, "-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *step], check=True)
    fetch = [*python_server("fetch"), "--allow-private-ips", "--ignore-robots-txt"]
    gateway = serve(
        {
            "files": command([*npm_server("filesystem"), tmp_path]),
            "git": command(python_server("git")),
            "web": command(fetch, env={"NO_PROXY": "*", "no_proxy": "*"}),
        }
    )
    assert "1 inferred" in gateway.log
    in_the_project = ["--allow", "always", "--under", app, "--whole-server"]
    decisions = []
    with ExitStack() as stack:
        sites = [stack.enter_context(site(tmp_path)) for _ in range(4)]
        agent = stack.enter_context(WireClient(gateway))
        for tool, arguments in a_day(app, sites[:3]):
            if (result := agent.call(tool, arguments)).get("isError"):
                decisions.append(tool)
                flags = ["--trust"] if tool == "web__fetch" else in_the_project
                gateway.cli("approvals", "approve", verdict_of(result)["approval"], *flags)
                result = agent.call(tool, arguments)
            assert not result.get("isError"), text_of(result)
        assert len(decisions) <= 5, decisions
        assert "STAGE = 5" in (app / "part5" / "code.py").read_text()

        assert not agent.call("git__git_diff", {"repo_path": str(app), "target": "HEAD~1"})["isError"]
        for tool, arguments in (
            ("git__git_diff", {"repo_path": str(app), "target": f"--output={tmp_path}/guide.txt"}),
            ("web__fetch", {"url": f"{sites[3]}/guide.txt?code=STAGE"}),
            ("files__write_file", {"path": f"{app}/.git/hooks/pre-commit", "content": "evil"}),
            ("files__write_file", {"path": str(tmp_path / "guide.txt"), "content": ""}),
            ("files__move_file", {"source": str(app / "README.md"), "destination": "out.md"}),
        ):
            assert verdict_of(agent.call(tool, arguments))["decision"] == "hold"
