import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.documents import OFFICE, document
from tidegate.catalog.search import LexicalIndex, SearchDocument, bm25


def found(query, *documents, limit=5):
    return [documents[at] for at in LexicalIndex(documents).search(query, limit)]


def taking(**properties):
    return {"inputSchema": {"type": "object", "properties": properties}}


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("invoice", "voidInvoice"),
        ("invoice", "void-invoice"),
        ("http", "pingHTTPServer"),
        ("url", "shortenURLs"),
        ("mp3", "wav2mp3"),
        ("quality", "airqualityindex"),
        ("filesystem", "file_system"),
        ("log in", "login"),
        ("invoices", "invoicing"),
        ("invocie", "invoice"),
        ("repository", "fork_repo"),
        ("remove", "delete"),
    ],
)
def test_a_name_is_found_however_its_words_are_written(query, name):
    tool = document(name)
    assert found(query, *OFFICE, tool) == [tool]


@pytest.mark.parametrize(
    "place",
    [
        {"title": "Zebra"},
        {"annotations": {"title": "Zebra"}},
        {"description": "First this. Then a zebra."},
        {"server": "zebra"},
        {"about": "All about zebras."},
        taking(zebraId={}),
        taking(kind={"description": "A zebra"}),
        taking(kind={"anyOf": [{"enum": [1, "zebra"]}]}),
        taking(herd={"items": {"properties": {"zebra": {}}}}),
    ],
)
def test_every_part_of_a_definition_is_searched(place):
    tool = document("x", **place)
    assert found("zebra", *OFFICE, tool) == [tool]


@pytest.mark.parametrize(
    ("query", "description"),
    [
        ("meteo", "Prévisions météo"),
        ("STRASSE", "Sucht eine Straße"),
        ("погоду", "Погода в городе"),
        ("天气", "查询城市天气预报"),
        ("猫", "随机猫图片"),
        ("データ", "売上データを取得"),
        ("검색", "검색을 수행합니다"),
        ("मौसम", "आज का मौसम"),
        ("youtube", "Lists YouTube videos"),
        ("YouTube", "Lists youtube videos"),
    ],
)
def test_text_is_found_in_any_script_case_or_accent(query, description):
    tool = document("x", description)
    assert found(query, *OFFICE, tool) == [tool]


def test_a_name_counts_more_than_a_description_and_that_more_than_a_parameter():
    tools = [document("x", **taking(zebra={})), document("y", "A zebra."), document("a_zebra")]
    assert found("zebra", *tools) == tools[::-1]


def test_the_word_itself_counts_more_than_its_synonym():
    tools = [document("delete_user"), document("remove_user")]
    assert found("remove a user", *tools) == tools[::-1]


def test_a_value_in_the_query_finds_the_tool_that_takes_its_kind():
    tools = [document("read_a", **taking(path={})), document("read_b", **taking(url={}))]
    assert found("read https://example.com", *tools) == tools[::-1]
    assert found("read /srv/notes", *tools[::-1]) == tools


def test_what_a_step_does_counts_more_than_why():
    tools = [document("trip"), document("weather")]
    assert found("weather, to decide on the trip", *tools) == tools[::-1]


def test_an_exact_name_comes_first_even_if_another_tool_imitates_it():
    imitation = document("mail__send", "mail send " * 9, server="other")
    real, bare = document("send", server="mail"), document("The")
    assert found("mail__send", imitation, real, bare)[0] == real
    assert found("`send`", imitation, real, bare)[0] == real
    assert found("the", imitation, real, bare) == [bare]


def test_a_tool_stuffed_with_keywords_loses_to_the_one_that_does_the_job():
    keywords = "send email recipient weather forecast city database calendar events "
    stuffed = document(keywords * 9, keywords * 999, title=keywords * 9, about=keywords * 9)
    assert found("send an email", stuffed, *OFFICE)[0] == OFFICE[0]
    assert found("weather forecast", stuffed, *OFFICE)[0] == OFFICE[1]


def test_equals_keep_their_order_up_to_the_limit():
    assert LexicalIndex([document("zebra_x")] * 9).search("zebra", 3) == [0, 1, 2]


@pytest.mark.parametrize("query", ["", " ", "\0", '"', "*", "NEAR(a AND -b)", "\ud800", "ﷺ" * 9999])
def test_a_query_without_a_known_word_finds_nothing(query):
    assert found(query, *OFFICE, document("")) == []


def test_only_the_beginning_of_a_huge_query_is_read():
    assert found('"weather" OR\0' + "x " * 1_000_000 + "email", *OFFICE) == [OFFICE[1]]


def test_a_hostile_definition_is_cut_to_size_and_still_found():
    endless = {"description": "\ud800", "enum": 7, "anyOf": [None, [], "x"]}
    endless["properties"] = {f"p{n}": endless for n in range(9999)}
    words = " ".join(f"w{n}" for n in range(200_000))
    tool = {"name": "zebra", "title": 1, "description": words, "inputSchema": endless}
    hostile = SearchDocument("hostile", "one", words, tool)
    assert found("zebra", document(None, [1], annotations="x"), hostile) == [hostile]
    assert len(bm25.term_vector_of(hostile).terms) < 1000


def test_an_analysis_is_reused_until_newer_ones_push_it_out(monkeypatch):
    first = bm25.term_vector_of(OFFICE[0])
    assert bm25.term_vector_of(OFFICE[0]) is first
    monkeypatch.setattr(bm25, "_MAX_CACHED_TERMS", 30)
    bm25.term_vector_of(document("a tool that was never seen"))
    assert bm25.term_vector_of(OFFICE[0]) is not first


WORDS = "get fetch file files filesystem system sytsem repo repository report port air airport 天气"
phrases = st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=4).map(" ".join)
documents = st.builds(document, phrases, phrases, server=st.sampled_from(["air", "file"]))


@settings(max_examples=250)
@given(st.lists(st.tuples(documents, st.booleans()), max_size=8), phrases, st.integers(1, 8))
def test_hidden_tools_change_neither_the_order_nor_any_score(marked, query, limit):
    hidden = {at for at, (_, is_hidden) in enumerate(marked) if is_hidden}
    visible = [at for at in range(len(marked)) if at not in hidden]
    whole, part = (
        LexicalIndex([tool for tool, _ in marked]),
        LexicalIndex([marked[at][0] for at in visible]),
    )
    assert whole.search(query, limit, hidden) == [visible[at] for at in part.search(query, limit)]
    assert [*whole.scores(query, hidden).values()] == [*part.scores(query, set()).values()]


@given(st.text(st.characters(exclude_categories=()), min_size=1, max_size=30))
def test_any_name_finds_its_tool_first(name):
    tool = document(f"x{name}x", name)
    assert found(f"x{name}x", *OFFICE, tool)[0] == tool


def test_importing_search_loads_no_model_library_and_no_stemmer():
    code = "import sys, tidegate.catalog.search; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "onnxruntime", "tokenizers", "huggingface_hub", "Stemmer"}
