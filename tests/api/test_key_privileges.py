"""What an API key or an OIDC token's claims cannot gain from the key service."""

import pytest

from tests.support.key_service import bearer


def test_an_admins_key_has_no_administrative_rights(service, call, user, admin):
    name, token = user()
    victim, admin_key = service.mint(token), service.mint(admin)["key"]
    path, search = f"/v1/api-keys/{victim['id']}", {"filters": {"username": name}}
    assert call("GET", path, admin).status_code == 200
    assert call("GET", path, admin_key).status_code == 404
    assert call("DELETE", path, admin_key).status_code == 404
    assert call("POST", "/v1/api-keys/search", admin_key, search).status_code == 403
    assert (
        call("POST", "/v1/api-keys/bulk-revoke", admin_key, {"username": name}).status_code == 403
    )
    assert service.validate(victim["key"])["valid"]


def test_a_key_revokes_only_itself(service, call, user):
    name, token = user()
    leaked, sibling = service.mint(token), service.mint(token)
    key = leaked["key"]
    assert call("DELETE", f"/v1/api-keys/{sibling['id']}", key).status_code == 403
    assert call("POST", "/v1/api-keys/bulk-revoke", key, {"username": name}).status_code == 403
    assert call("DELETE", f"/v1/api-keys/{leaked['id']}", key).status_code == 200
    assert [service.validate(one["key"])["valid"] for one in (leaked, sibling)] == [False, True]


def test_no_claim_names_a_kubernetes_system_identity(service, call, user, issuer):
    _, token = user("system:masters", "gold")
    search = {"filters": {"username": "someone"}}
    assert call("POST", "/v1/api-keys/search", token, search).status_code == 403
    assert service.validate(service.mint(token)["key"])["groups"] == [
        "system:authenticated",
        "gold",
    ]
    impostor = issuer.token("system:serviceaccount:staff:admin")
    assert call("POST", "/v1/api-keys/search", impostor, search).status_code == 403
    assert call("GET", "/v1/models", impostor).status_code == 403


def test_another_clients_token_is_told_the_reason(service, issuer):
    response = service.http.get("/v1/models", headers=bearer(issuer.token("u", azp="shop")))
    assert response.status_code == 403
    assert "issued to another client" in response.text


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("", {"name": "n", "maxBudget": 5}, "maxBudget"),
        ("", {"name": "n", "rpm": 5}, "rpm"),
        ("", {"name": "n", "models": ["small"]}, "models"),
        ("", {"name": "n", "username": "someone"}, "username"),
        ("/search", {"filters": {"keyPrefix": "sk-oai-a"}}, "filters.keyPrefix"),
        ("/bulk-revoke", {"username": "someone", "dry_run": True}, "dry_run"),
    ],
)
def test_an_unknown_field_is_rejected_by_name(call, admin, route, body, field):
    response = call("POST", f"/v1/api-keys{route}", admin, body)
    assert response.status_code == 400
    assert f"{field}: unknown field" in response.text
