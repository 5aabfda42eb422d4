import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from huggingface_hub import hf_hub_download

from tests.support.documents import OFFICE, document
from tidegate.catalog.search import Embedder, LexicalIndex, vector_cache
from tidegate.catalog.search.vector_cache import VectorCache
from tidegate.core.errors import UserError

MODEL = "Xenova/all-MiniLM-L6-v2"
RAIN = "will it rain tomorrow"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("vectors")


@pytest.fixture(scope="module")
def embedder(cache):
    return Embedder(MODEL, cache)


@pytest.fixture
def embedded(embedder, monkeypatch):
    """The texts that any model is run on."""
    from tidegate.catalog.search.model import EmbeddingModel

    texts, embed = [], EmbeddingModel.embed
    monkeypatch.setattr(EmbeddingModel, "embed", lambda self, text: texts.append(text) or embed(self, text))
    return texts


def indexed(embedder, documents=OFFICE):
    return embedder.build_index(documents, LexicalIndex(documents))


def model_folder(folder, pooling):
    (folder / "1_Pooling").mkdir(parents=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "tokenizer.json").symlink_to(hf_hub_download(MODEL, "tokenizer.json"))
    (folder / "model.onnx").symlink_to(hf_hub_download(MODEL, "onnx/model.onnx"))
    return str(folder)


def test_a_model_finds_a_tool_that_shares_no_word_with_the_query(embedder):
    assert LexicalIndex(OFFICE).search(RAIN, 1) == []
    assert indexed(embedder).search(RAIN, 1) == [1]


def test_an_exact_name_still_comes_first(embedder):
    assert indexed(embedder, [*OFFICE, document("rain", "Sorts a list.")]).search("rain", 1) == [4]


@pytest.mark.parametrize("query", [RAIN, "get_forecast", "send the weather to my calendar"])
def test_a_hidden_tool_changes_nothing(embedder, query):
    without = indexed(embedder, [OFFICE[0], *OFFICE[2:]]).search(query, 4)
    assert indexed(embedder).search(query, 4, {1}) == [at + (at > 0) for at in without]


def test_odd_text_is_bounded_and_an_empty_query_finds_nothing(embedder):
    index = indexed(embedder, [*OFFICE, document(None, "\ud800\0 x" * 500_000)])
    assert index.search("weather \ud800\0" * 500_000, 1) == [1]
    assert index.search(" \0", 5) == []
    assert indexed(embedder, []).search(RAIN, 5) == []


def test_only_a_changed_definition_is_embedded_again(embedder, embedded):
    indexed(embedder)
    embedded.clear()
    indexed(embedder, [*OFFICE, document("getTide", "High water.")])
    assert [text.strip() for text in embedded] == ["one get Tide: High water."]


def damage_the_file(path):
    path.write_bytes(b"not a database" * 999)


def damage_the_rows(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE vectors SET vector = zeroblob(length(vector))")


@pytest.mark.parametrize("damage", [damage_the_file, damage_the_rows])
def test_a_corrupt_cache_is_rebuilt(embedder, cache, embedded, damage):
    indexed(embedder)
    damage(cache / "vectors.db")
    assert indexed(embedder).search(RAIN, 1) == [1]
    embedded.clear()
    indexed(embedder)
    assert embedded == []


def test_a_folder_is_pooled_as_it_says_and_has_vectors_of_its_own(tmp_path):
    from tidegate.catalog.search.model import EmbeddingModel

    mean = EmbeddingModel(model_folder(tmp_path / "mean", {"pooling_mode_mean_tokens": True}))
    first = EmbeddingModel(model_folder(tmp_path / "first", {"pooling_mode": "cls"}))
    assert mean.embed(RAIN) @ first.embed(RAIN) < 0.99
    assert mean.fingerprint != first.fingerprint


@pytest.mark.parametrize("model", ["./no-such-folder", "not a/hub/name"])
def test_a_model_that_cannot_be_had_is_named_with_a_remedy(model, cache):
    with pytest.raises(UserError, match=rf"(?s){model} cannot be loaded.*tokenizer\.json"):
        Embedder(model, cache)


def test_a_missing_extra_says_what_to_install(cache, monkeypatch):
    monkeypatch.delitem(sys.modules, "tidegate.catalog.search.model", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r"tidegate\[embeddings\]"):
        Embedder(MODEL, cache)


def test_several_writers_share_a_cache(tmp_path):
    written = {str(n): bytes([n]) for n in range(8)}
    with ThreadPoolExecutor(4) as pool:
        for key, vector in written.items():
            pool.submit(VectorCache(tmp_path).write, {key: vector})
    assert VectorCache(tmp_path).read([*written]) == written


def test_a_full_cache_drops_its_oldest(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_cache, "_MAX_VECTORS", 2)
    VectorCache(tmp_path).write({"a": b"1", "b": b"2", "c": b"3"})
    assert [*VectorCache(tmp_path).read(["a", "b", "c"])] == ["b", "c"]


def test_a_cache_that_cannot_be_made_is_only_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    VectorCache(tmp_path / "file").write({"a": b"1"})
    assert VectorCache(tmp_path / "file").read(["a"]) == {}
    assert "cannot be used" in caplog.text
