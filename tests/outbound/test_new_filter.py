"""The filter that the package's docstring gives as its example works as it stands."""

import re
import textwrap

import pytest

import tidegate
from tidegate.security import filters
from tidegate.security.filters import chain


@pytest.mark.anyio
async def test_the_example_changes_every_string_of_the_kinds_that_it_names(own_rig, tmp_path, monkeypatch):
    example = {}
    exec(textwrap.dedent(re.search(r"(?ms)^    import .*?(?=^\S)", filters.__doc__)[0]), example)
    monkeypatch.setattr(chain, "FILTERS", (chain.mask_secrets, example["mask_tickets"], chain.scan_text))
    found = {"content": [{"type": "text", "text": "See TICKET-7."}], "structuredContent": {"ids": ["TICKET-8", 9]}}
    own_rig.add("desk").tool("find", description="Finds TICKET-1.")(lambda call: found)
    async with tidegate.open_config(own_rig.start().gateway.config, data=tmp_path) as host:
        result = await host.call("desk__find")
        assert (result.text, result.data) == ("See [ticket].", {"ids": ["[ticket]", 9]})
        assert "Finds TICKET-1." in str(await host.list_tools())
