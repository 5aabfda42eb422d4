import re

from hypothesis import given
from hypothesis import strategies as st

from tidegate.catalog import public_names

awkward = st.text("aAb_-.: é\ud83d", min_size=1, max_size=80)
prefixes = awkward | st.from_regex(r"[a-z]{1,30}", fullmatch=True)
names = awkward | st.text(min_size=1)
budgets = st.integers(16, 128)


@given(prefixes, names, budgets)
def test_any_name_becomes_one_that_every_client_takes(prefix, name, budget):
    assert re.fullmatch(rf"[A-Za-z0-9_-]{{1,{budget}}}", public_names.public_name(prefix, name, budget))


@given(prefixes, names, budgets)
def test_a_name_leads_back_to_its_server(prefix, name, budget):
    stem = public_names.public_name(prefix, name, budget).partition(public_names.SEPARATOR)[0]
    assert stem in public_names.stems_for_budget(prefix, budget)


@given(st.sets(st.tuples(prefixes, names), max_size=30), budgets)
def test_different_tools_get_different_names(tools, budget):
    assert len({public_names.public_name(prefix, name, budget) for prefix, name in tools}) == len(tools)


@given(prefixes, st.text() | st.text().map("ui://{}".format))
def test_any_uri_leads_back_to_its_server_and_itself(prefix, uri):
    label = public_names.prefix_label(prefix)
    public = public_names.public_uri(label, uri)
    assert public_names.split_uri(public) == (label, uri)
    assert public.startswith("ui://") == uri.startswith("ui://")


@given(st.sets(prefixes, max_size=30))
def test_labels_differ_even_for_a_client_that_lowers_a_uris_host(distinct):
    assert len({public_names.prefix_label(prefix).lower() for prefix in distinct}) == len(distinct)
