"""SCIM's error responses."""

from tidegate.core.wire.codec import Object

MESSAGES_URN = "urn:ietf:params:scim:api:messages:2.0:"


class ScimError(Exception):
    """A refused request, with its status and the body that RFC 7644 prescribes."""

    def __init__(self, detail: str, scim_type: str | None = "invalidValue", status: int = 400) -> None:
        super().__init__(detail)
        self.status = status
        self.body: Object = {"schemas": [MESSAGES_URN + "Error"], "status": str(status), "detail": detail}
        if scim_type:
            self.body["scimType"] = scim_type


def not_found() -> ScimError:
    return ScimError("There is no such resource.", None, 404)
