"""Results over the output cap: what a client, a program and a model each get."""

import base64
import json
import random
import re

import pytest

import tidegate
from tests.support.form_browser import Form, FormBrowser
from tests.support.gateway import KEYS, command
from tests.support.model import Model, calling, saying
from tests.support.peers import npm_server
from tests.support.sdk import sdk_client
from tests.support.typescript import SDKS, drive
from tests.support.wire import ERAS, text_of
from tidegate.pipeline.output import pages

CAP = 100_000
SECRET = "k3y-of-the-lab-0123456789"
PICTURE = b"\x89PNG" + random.Random(1).randbytes(150_000)
IMAGE = {"type": "image", "data": base64.b64encode(PICTURE).decode(), "mimeType": "image/png"}
FILES = {"small.txt": 'a "line"\n' * 6_900, "large.txt": "é 12345\n" * 30_000}
ROWS = {"rows": [{"id": n, "amount": 10, "note": "n" * 90} for n in range(1_200)]}
INVOICE = {"id": 7, "pdf": "QUJD" * 20_000}


def text(said):
    return {"type": "text", "text": said}


def closed(**properties):
    required = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | required


def both(value):
    return {"content": [text(json.dumps(value, indent=1))], "structuredContent": value}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files").resolve()
    (folder / "shot.png").write_bytes(PICTURE)
    for name, content in FILES.items():
        (folder / name).write_text(content)
    return folder


@pytest.fixture(scope="module")
def harness(shared_harness, folder):
    lab = shared_harness.add("lab", reads=[], effect="read", headers={"X-Api-Key": SECRET})
    table = closed(rows={"type": "array", "items": closed(id={}, amount={}, note={})})
    invoice = closed(id={}, pdf={"type": "string", "contentEncoding": "base64"})
    lab.tool("rows", outputSchema=table)(lambda call: both(ROWS))
    lab.tool("bare_rows", outputSchema=table)(lambda call: both(ROWS) | {"content": []})
    lab.tool("free_rows")(lambda call: both(ROWS))
    lab.tool("create_invoice", outputSchema=invoice)(
        lambda call: both(INVOICE | {"pdf": INVOICE["pdf"] * call.arguments["times"]})
    )
    tight = shared_harness.add("tight", reads=[], effect="read", max_output="2kB")
    tight.tool("typed", outputSchema={"type": "object"})(lambda call: tight.act(call))
    shared_harness.entries["files"] = command([*npm_server("filesystem"), folder])
    return shared_harness.start(guard={"mode": "observe"})


@pytest.fixture(params=["in process", "at a URL"])
def opening(request, harness, tmp_path):
    if request.param == "in process":
        return tidegate.open_config(harness.gateway.config, data=tmp_path)
    return tidegate.connect(harness.gateway.url(), key=KEYS["alice"])


def calls_for(folder):
    return [
        ("files__read_media_file", {"path": f"{folder}/shot.png"}),
        ("files__read_text_file", {"path": f"{folder}/small.txt"}),
        ("files__read_text_file", {"path": f"{folder}/large.txt"}),
        ("lab__rows", {}),
        ("lab__create_invoice", {"times": 1}),
        ("lab__create_invoice", {"times": 2}),
    ]


def check_what_a_client_got(results):
    assert not any(one.get("isError") for one in results)
    shot, small, large, rows, invoice, long_invoice = results
    assert shot["content"] == [IMAGE]
    assert text_of(small) == small["structuredContent"]["content"] == FILES["small.txt"]
    assert large["structuredContent"]["content"] == FILES["large.txt"]
    assert rows["structuredContent"] == ROWS
    assert invoice["structuredContent"] == json.loads(text_of(invoice)) == INVOICE
    assert long_invoice["structuredContent"]["pdf"] == INVOICE["pdf"] * 2
    for cut in (large, rows, long_invoice):
        assert len(text_of(cut).encode()) <= CAP and "truncated" in cut["content"][-1]["text"]


@pytest.mark.parametrize("sdk", SDKS)
def test_a_screenshot_a_file_a_table_and_an_invoice_reach_the_typescript_sdks(harness, folder, sdk):
    steps = [["callTool", {"name": name, "arguments": given}] for name, given in calls_for(folder)]
    check_what_a_client_got(drive(harness.gateway, sdk, [["listTools", {}], *steps])[1:])


@pytest.mark.anyio
@pytest.mark.parametrize("revision", ERAS)
async def test_they_reach_the_python_sdk_too(harness, folder, revision):
    async with sdk_client(harness.gateway, revision) as client:
        await client.list_tools()
        results = [await client.call_tool(*one) for one in calls_for(folder)]
    check_what_a_client_got([one.model_dump(by_alias=True, exclude_none=True) for one in results])


def read_from(client, cursor):
    """As a model would, by the notes alone."""
    page = text_of(client.call("tidegate__read_more", {"cursor": cursor}))
    said, _, note = page.partition("[This result is truncated")
    return said + (read_from(client, cursors_in(note)[0]) if note else "")


def cursors_in(note):
    return re.findall(r'"([0-9a-f]+-\d+-\d+)"', note)


def test_structure_that_no_schema_requires_is_left_out_and_can_be_read(harness):
    result = harness.client().call("lab__free_rows")
    start, note = (one["text"] for one in result["content"])
    assert "structuredContent" not in result and "left out" in note
    rest, structure = (read_from(harness.client(), cursor) for cursor in cursors_in(note))
    assert start + rest == text_of(both(ROWS)) and json.loads(structure) == ROWS


def test_an_old_client_can_read_a_long_structure_and_gets_no_picture_as_text(harness, folder):
    client = harness.new_client("2025-03-26")
    (cursor,) = cursors_in(text_of(client.call("lab__bare_rows")))
    assert json.loads(read_from(client, cursor)) == ROWS
    shot = client.call(*calls_for(folder)[0])
    assert IMAGE in shot["content"] and len(text_of(shot)) < 200


def test_a_list_sent_as_one_block_for_each_item_counts_once(harness):
    items = [f"item number {n:08}" for n in range(3_100)]
    sent = {"content": list(map(text, items)), "structuredContent": {"result": items}}
    assert harness.act("lab", lambda call: sent).items() >= sent.items()


def test_all_media_come_at_once_and_the_note_follows_the_cut_text(harness):
    sound = {"type": "audio", "data": IMAGE["data"], "mimeType": "audio/wav"}
    blob = {"type": "resource", "resource": {"uri": "https://a.example/a", "blob": IMAGE["data"]}}
    harness["lab"].act = lambda call: {"content": [IMAGE, text("7" * 150_000), sound, blob]}
    search = harness.new_client(path="/search/mcp")
    batch = search.call("call_tools", {"calls": [{"name": "lab__act"}] * 2})
    for content in (harness.client().call("lab__act")["content"], batch["content"][1:6]):
        assert [one["type"] for one in content] == ["image", "audio", "resource", "text", "text"]
        (cursor,) = cursors_in(content[4]["text"])
        assert content[3]["text"] + read_from(search, cursor) == "7" * 150_000


def test_in_a_batch_a_file_counts_once_and_a_table_is_whole_or_left_out(harness, folder):
    calls = [{"name": name, "arguments": given} for name, given in calls_for(folder)]
    search = harness.new_client(path="/search/mcp")
    result = search.call("call_tools", {"calls": calls[:2]})
    assert IMAGE in result["content"] and text(FILES["small.txt"]) in result["content"]
    assert "tidegate__read_more" not in json.dumps(result)
    result = search.call("call_tools", {"calls": calls[2:]})
    entries = result["structuredContent"]["results"]
    assert len(text_of(result).encode()) <= CAP
    assert not any(one["isError"] or "structuredContent" in one for one in entries)
    assert json.loads(read_from(search, cursors_in(text_of(entries[1]))[1])) == ROWS


@pytest.mark.anyio
async def test_a_program_gets_all_of_a_result_and_its_model_keeps_to_the_cap(opening, folder):
    tables = [("lab__rows", {}), ("lab__bare_rows", {}), ("lab__free_rows", {})]
    shot, _, large, *_ = calls_for(folder)
    async with opening as host:
        assert (await host.call(*large)).text == FILES["large.txt"]
        results = [await host.call(*one) for one in tables]
        step = await host.run_openai(calling(*tables, shot))
        (cursor,) = cursors_in(step.messages[0]["content"])
        more = await host.run_openai(calling(("tidegate__read_more", {"cursor": cursor})))
    for result in results + step.results[:3]:
        assert sum(row["amount"] for row in result.data["rows"]) == 12_000
        assert json.loads(result.text) == ROWS
    *shown, of_the_shot = (one["content"] for one in step.messages)
    assert all(len(one.encode()) <= CAP and "tidegate__read_more" in one for one in shown)
    assert len(of_the_shot) < 200 and step.results[3].raw["content"] == [IMAGE]
    assert shown[0].rpartition("\n[")[0] + more.messages[0]["content"] == results[0].text


@pytest.mark.anyio
async def test_the_notice_of_a_masked_secret_hides_nothing_and_is_never_put_off(harness):
    async with tidegate.connect(harness.gateway.url(), key=KEYS["alice"]) as host:
        harness["lab"].act = lambda call: {"content": [], "structuredContent": {"a": SECRET, "b": 7}}
        said = (await host.call("lab__act")).text
        assert '"b":7' in said and "has replaced" in said
        harness["lab"].act = lambda call: f"{SECRET} {'7' * call.arguments['n']}"
        *whole, notice = (await host.call("lab__act", {"n": 150_000})).raw["content"]
        assert [one["text"].endswith(" " + "7" * 150_000) for one in whole] == [True]
    calls = [{"name": "lab__act", "arguments": {"n": n}} for n in (80_000, 150_000)]
    batch = harness.new_client(path="/search/mcp").call("call_tools", {"calls": calls})
    for entry in batch["structuredContent"]["results"]:
        _, note, last = entry["content"]
        assert "truncated" in note["text"] and last == notice


@pytest.mark.anyio
async def test_a_program_is_told_when_the_rest_is_lost(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(pages.PageStore, "get", lambda *given: None)
    async with tidegate.open_config(harness.gateway.config, data=tmp_path) as host:
        with pytest.raises(tidegate.TidegateError, match=r"has run.*expired"):
            await host.call("lab__free_rows")
        step = await host.run_openai(calling(("lab__free_rows", {})))
    assert "truncated" in step.messages[0]["content"] and not step.results[0].is_error
    for part in ("text", "data"):
        with pytest.raises(tidegate.TidegateError, match="has run"):
            getattr(step.results[0], part)


def test_the_command_line_prints_all_of_a_result_as_json_too(harness):
    printed = json.loads(harness.gateway.cli("call", "lab__free_rows", "--json").stdout)
    assert printed.items() >= both(ROWS).items()


def test_the_chat_keeps_to_the_cap(harness, tmp_path):
    with Model() as model:
        model.will(calling(("lab__rows", {}), ("lab__bare_rows", {})), saying("Done."))
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "m", "TIDEGATE_KEY": KEYS["alice"]}
        assert harness.gateway.cli("chat", "Sum", "--no-search", env=env).stdout == "Done.\n"
    assert [len(one) <= CAP and "tidegate__read_more" in one for one in model.results] == [True] * 2


def test_the_playground_says_that_it_shows_only_the_start(harness):
    harness["lab"].act = lambda call: {"content": [text("row " * 100)] * 300}
    form_browser = FormBrowser().sign_in_by_link(harness.gateway)
    url = harness.gateway.url("/console/playground?server=lab&tool=act")
    fields = Form(form_browser.get(url)).fields | {"once": "1"}
    assert "Only its start is shown" in form_browser.post(url, data=fields).text


def any_result(chance):
    def words():
        length = chance.choice([0, 3, 300, 1_000, 1_900, 4_000])
        return "".join(chance.choices('a1 é😀"\\\n', k=chance.randint(length // 2, length)))

    uri = "https://a.example/a"
    kinds = [
        *[lambda: text(words())] * 4,
        lambda: text(words()) | {"annotations": {"priority": 1}},
        lambda: IMAGE | {"data": "QUJD" * chance.randint(1, 900)},
        lambda: {"type": "resource", "resource": {"uri": uri, "text": words()}},
        lambda: {"type": "resource", "resource": {"uri": uri, "blob": "QUJD" * 900}},
        lambda: {"type": "resource_link", "uri": uri, "name": "a", "description": words()},
    ]
    result = {"content": [chance.choice(kinds)() for _ in range(chance.randint(0, 6))]}
    if chance.random() < 0.6:
        result["structuredContent"] = {"a": words(), "b": [words(), 10**30]}
    return result | {"isError": chance.random() < 0.2}


@pytest.mark.anyio
async def test_any_result_is_put_together_exactly_alone_or_in_a_batch(harness):
    chance = random.Random(13)
    sent = [any_result(chance) for _ in range(100)]
    harness["tight"].act = lambda call: sent[call.arguments["n"]]
    calls = [(chance.choice(["tight__act", "tight__typed"]), {"n": n}) for n in range(len(sent))]
    async with tidegate.connect(harness.gateway.url("/search/mcp"), key=KEYS["alice"]) as host:
        alone = [(await host.call(*one)).raw for one in calls]
        wanted = [{"name": name, "arguments": given} for name, given in calls]
        batch = await host.call("call_tools", {"calls": wanted})
    public = json.loads(json.dumps(sent).replace('"https:', '"tidegate://tight/https:'))
    for result, got, entry in zip(public, alone, batch.data["results"], strict=True):
        assert {key: got[key] for key in got if key != "_meta"} == result
        assert entry.get("structuredContent") == result.get("structuredContent")
        assert text_of(result) == re.sub(r"\[This \w+ is at index.*?\]", "", text_of(entry))
        assert all(block in batch.raw["content"] for block in result["content"])
