import pytest

SECRET = "c0rrect-h0rse-battery"


def test_a_header_reaches_the_server_and_is_shown_nowhere(inspect, mock):
    server = mock()
    server.tool("whoami")(lambda request: request.headers["authorization"])
    done = inspect(server, "--call", "whoami", "--raw", "-H", f"Authorization: Bearer {SECRET}")
    assert server.received()[0].headers["authorization"] == f"Bearer {SECRET}"
    assert '<- {"jsonrpc":"2.0"' in done.err
    assert done.out == "[hidden]\n"
    assert SECRET not in done.err


def test_a_command_gets_only_the_variables_that_are_named(inspect, mock):
    server = mock("stdio")
    server.instructions = f"Signed in with {SECRET} and {SECRET[::-1]}."
    own = {"WANTED": SECRET, "UNWANTED": "other"}
    named = ["-e", "WANTED", "-e", "MODE=test", "-e", f"SHOP={SECRET[::-1]}"]
    done = inspect(server, "--json", "--raw", *named, env=own)
    given = server.peers[0].environment
    assert (given["WANTED"], given["MODE"], "UNWANTED" in given) == (SECRET, "test", False)
    assert SECRET not in done.out + done.err
    assert done.json["instructions"] == "Signed in with [hidden] and [hidden]."
    assert done.findings == {("server", "exposed_credential")}


def test_a_plain_word_in_the_url_is_not_taken_for_a_secret(inspect, mock):
    server = mock()
    server.tool("close_issues", description="Close the issues of a milestone.")(print)
    done = inspect(server.entry["url"] + "?toolsets=issues", "--json")
    assert (done.json["tools"], done.status) == (server.lists["tools"], 0)


def test_a_server_that_wants_credentials_is_met_with_the_option_that_gives_them(inspect, mock):
    server = mock()
    server.intercept = lambda http: http.reply(401)
    assert "--header 'Authorization: Bearer TOKEN'" in inspect(server).err


@pytest.mark.parametrize(
    ("server", "options", "remedy"),
    [
        ([], [], "Name a server"),
        ("localhost:1/mcp", [], "starts with http://"),
        ("http://127.0.0.1:1", ["-H", SECRET], "'Name: value'"),
        ("http://127.0.0.1:1", ["-H", f"Bearer {SECRET}: x"], "name is not valid"),
        (["true"], ["-H", "A: b"], "--env instead"),
        (["true"], ["-e", SECRET], "Export it"),
        (["true"], ["--call", "a", "--read", "b"], "only one of"),
        (["true"], ["--call", "a", "--args", "{"], "Quote them"),
        (["true"], ["--ignore", "vague"], "vague_description"),
    ],
)
def test_a_mistake_gets_one_line_with_its_remedy(inspect, server, options, remedy):
    done = inspect(server, *options)
    (line,) = done.err.splitlines()
    assert remedy in line
    assert SECRET not in line
    assert done.status == 1
