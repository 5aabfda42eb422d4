import pytest

CARD, CATALOG = "/mcp/server-card", "/.well-known/ai-catalog.json"


def test_the_catalog_leads_to_a_card_that_names_the_endpoint_and_nothing_behind_it(gateway):
    with gateway.http(None) as anyone:
        (entry,) = anyone.get(CATALOG).json()["entries"]
        card = anyone.get(CARD)
    assert entry["url"] == f"https://gw.example{CARD}"
    assert card.headers["content-type"] == entry["type"] == "application/mcp-server-card+json"
    assert card.json()["name"] == "example.gw/tidegate"
    assert [remote["url"] for remote in card.json()["remotes"]] == ["https://gw.example/mcp"]
    assert "experimental" in card.json()["description"]
    assert "shop" not in card.text


@pytest.mark.parametrize("path", [CARD, CATALOG])
def test_any_page_may_read_them_and_keep_them(gateway, path):
    with gateway.http(None) as anyone:
        response = anyone.get(path, headers={"origin": "https://anywhere.example"})
        assert response.headers["access-control-allow-origin"] == "*"
        assert anyone.get(path, headers={"if-none-match": response.headers["etag"]}).status_code == 304
        assert anyone.post(path).status_code == 405


def test_a_servers_endpoint_has_no_card_that_would_give_it_away(gateway):
    with gateway.http(None) as anyone:
        statuses = {anyone.get(f"/servers/{name}/mcp/server-card").status_code for name in ("shop", "x")}
    assert statuses == {401}
