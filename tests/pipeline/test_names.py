import re

from tests.support.wire import WireClient, text_of

AWKWARD = ["a:b", "a.b", "a_b", "immich.ping", "Mower Status", "搜索", "x" * 200, "x" * 201]


def offering(mock, names, said=""):
    server = mock()
    for name in names:
        server.tool(name)(lambda request: said + request.params["name"])
    return server


def test_every_name_is_safe_and_short_and_reaches_its_own_tool(serve, mock):
    gateway = serve({"billing_cost_management": offering(mock, AWKWARD).entry})
    with WireClient(gateway) as client:
        names = list(client.tools())
        assert all(re.fullmatch(r"[\w-]{1,48}", name, re.ASCII) for name in names)
        assert [text_of(client.call(name)) for name in names] == AWKWARD
    with WireClient(gateway, path="/servers/billing_cost_management/mcp") as client:
        assert list(client.tools()) == AWKWARD


def test_names_depend_on_neither_the_other_servers_nor_their_order(serve, mock):
    one, two = (offering(mock, ["search", "a.b"], said).entry for said in ("1", "2"))

    def meanings(servers):
        with WireClient(serve(servers)) as client:
            return {name: text_of(client.call(name)) for name in client.tools()}

    alone, together = meanings({"one": one}), meanings({"one": one, "two": two})
    assert alone.items() < together.items()
    assert together == meanings({"two": two, "one": one})
    assert together["two__search"] == "2search"


def test_an_alias_renames_and_a_hidden_tool_is_like_none(serve, mock):
    server = offering(mock, ["find", "purge"])
    tools = {"find": {"alias": "look"}, "purge": {"hide": True}}
    gateway = serve({"s": server.entry | {"tools": tools}})
    with WireClient(gateway) as merged, WireClient(gateway, path="/servers/s/mcp") as own:
        assert list(merged.tools()) == ["look"]
        assert text_of(merged.call("look")) == "find"
        assert merged.error("tools/call", name="s__purge")["code"] == -32602
        assert own.error("tools/call", name="purge")["code"] == -32602
    assert len(server.received()) == 1


def test_a_mistyped_tool_in_the_config_draws_a_warning(serve, mock):
    gateway = serve({"s": offering(mock, ["purge"]).entry | {"tools": {"prge": {"hide": True}}}})
    assert "no tool `prge`, which the config names. Did you mean `purge`?" in gateway.log


def test_with_no_prefixes_a_shared_name_is_listed_once_and_goes_to_the_first(serve, mock):
    servers = {name: offering(mock, ["same", name], name).entry | {"prefix": ""} for name in ("a", "b")}
    with WireClient(serve(servers)) as client:
        assert [tool["name"] for tool in client.result("tools/list")["tools"][:-1]] == [
            "same",
            "a",
            "b",
        ]
        assert [text_of(client.call(name)) for name in ("same", "b")] == ["asame", "bb"]
