import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gateway import eventually
from tests.support.harness import hang
from tests.support.questions import FORMS, accept, form, put
from tests.support.wire import ERAS, MODERN, text_of, verdict_of
from tidegate.pipeline.output.truncate import Offset, content_size, slice_blocks

LONG = "é😀a\n" * 2_000
IMAGE = {"type": "image", "data": "A" * 8_000, "mimeType": "image/png"}


@pytest.fixture(scope="module")
def harness(shared_harness):
    narrow = {"from": "who", "description": "Who, narrowly."}
    shared_harness.add("each", tools={"who": {"rate": "2/hour"}, "narrow": narrow})
    shared_harness.add("all", total_rate="2 per hour")
    shared_harness.add("asks", "http", [MODERN], rate="1/hour").act = lambda call: put(call, form())
    shared_harness.add("slow").act = hang
    big = shared_harness.add("big", max_output="3kB", tools={"roomy": {"max_output": "1MB"}})
    big.tool("roomy")(lambda call: LONG)
    return shared_harness.start(limits={"max_in_flight": 3})


def reason(result):
    return verdict_of(result)["reason"] if result.get("isError") else "ran"


def test_a_rate_is_each_users_whatever_their_key_and_a_narrow_tool_spends_its_sources(harness):
    calls = [("alice", "who"), ("alice-other-app", "narrow"), ("alice", "narrow"), ("bob", "who")]
    results = [harness.client(user=user).call(f"each__{tool}") for user, tool in calls]
    assert list(map(reason, results)) == ["ran", "ran", "rate_limited", "ran"]
    wait = verdict_of(results[2])["retryAfter"]
    assert 3500 < wait <= 3600
    assert f"Retry in {wait} s" in text_of(results[2])
    assert harness.gateway.cli("reload").returncode == 0
    assert reason(harness.client().call("each__who")) == "rate_limited"


def test_a_total_rate_is_everybodys(harness):
    results = [harness.client(user=user).call("all__who") for user in ("alice", "bob", "bob")]
    assert list(map(reason, results)) == ["ran", "ran", "rate_limited"]


def test_a_calls_rounds_count_once_and_a_round_sent_again_counts_anew(harness):
    client = harness.new_client(MODERN, FORMS)
    retry = {
        "requestState": client.call("asks__act")["requestState"],
        "inputResponses": {"it": accept()},
    }
    assert [reason(client.call("asks__act", **retry)) for _ in range(2)] == ["ran", "rate_limited"]


def test_a_user_with_too_many_calls_running_holds_up_nobody_else(harness):
    with ThreadPoolExecutor() as pool:
        for _ in range(3):
            pool.submit(harness.new_client().call, "slow__act")
        eventually(lambda: len(harness.acts("slow")) == 3)
        refused = harness.client(user="alice-other-app").call("slow__who")
        harness.who("slow", "bob")
        for call in harness.acts("slow"):
            call.cancelled.set()
    assert reason(refused) == "too_many_calls"


def all_pages(client, result):
    blocks = []
    while cursor := result["_meta"].get("tidegate/truncated", {}).get("cursor"):
        *content, note = result["content"]
        assert "truncated" in note["text"]
        assert cursor in note["text"]
        blocks += content
        result = client.call("tidegate__read_more", {"cursor": cursor})
    return blocks + result["content"]


@pytest.mark.parametrize("path", ["/mcp", "/servers/big/mcp"])
@pytest.mark.parametrize("revision", ERAS)
def test_a_long_result_is_cut_and_its_pages_add_up_with_the_image_whole(harness, revision, path):
    texts = [{"type": "text", "text": text} for text in (LONG, "end")]
    harness["big"].act = lambda call: {"content": [texts[0], IMAGE, texts[1]]}
    client = harness.new_client(revision, path=path)
    assert "tidegate__read_more" in json.dumps(client.result("tools/list"))
    first = client.call("big__act" if path == "/mcp" else "act")
    assert len(text_of(first).encode()) <= 3_000
    blocks = all_pages(client, first)
    assert text_of({"content": blocks}) == LONG + "end"
    assert IMAGE in first["content"] and blocks.count(IMAGE) == 1


def test_the_rest_is_for_the_same_key_alone_and_a_tool_may_have_more_room(harness):
    harness["big"].act = lambda call: LONG
    cursor = harness.client().call("big__act")["_meta"]["tidegate/truncated"]["cursor"]
    for user, given_cursor in [
        ("bob", cursor),
        ("alice-other-app", cursor),
        ("alice", "0-0-0"),
        ("alice", 5),
    ]:
        assert reason(harness.client(user=user).call("tidegate__read_more", {"cursor": given_cursor})) != "ran"
    assert text_of(harness.client().call("big__roomy")) == LONG


def test_a_miscopied_cursor_gives_no_other_part_of_the_text(harness):
    harness["big"].act = lambda call: LONG
    cursor = harness.client().call("big__act")["_meta"]["tidegate/truncated"]["cursor"]
    for wrong in (cursor[:-1], cursor + "000"):
        page = harness.client().call("tidegate__read_more", {"cursor": wrong})
        assert reason(page) == "invalid_arguments"
        assert "expired" in text_of(page) and "incomplete" in text_of(page)


def test_the_command_line_reads_on_to_the_end(harness):
    harness["big"].act = lambda call: LONG
    assert harness.gateway.cli("call", "big__act").stdout == LONG + "\n"


@given(st.lists(st.text("aé😀\ud83d", max_size=40) | st.none(), max_size=6), st.integers(0, 90))
def test_any_content_is_paged_to_its_end_with_nothing_lost(texts, room):
    blocks = [IMAGE if text is None else {"type": "text", "text": text} for text in texts]
    place, pages = Offset(), []
    while place is not None:
        page, place = slice_blocks(blocks, place, room, at_least_one=True)
        assert page or not blocks
        assert content_size(page) <= max(room, 4)
        pages += page
    assert text_of({"content": pages}) == "".join(filter(None, texts))
    assert pages.count(IMAGE) == texts.count(None)
