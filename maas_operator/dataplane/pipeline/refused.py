from collections.abc import Mapping


class Refused(Exception):  # noqa: N818 - an answer to the client, not a fault of ours
    """Raised by a plugin to answer the client itself, as JSON in the client's dialect.

    `code` is a stable word for programs. `message` names the cause and the fix; it reaches the
    client but no log, so it may quote the request. `param` is the field at fault.
    """

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        headers: Mapping[str, str] | None = None,
        param: str | None = None,
    ) -> None:
        super().__init__(code)
        self.status = status
        self.code = code
        self.message = message
        self.headers = headers or {}
        self.param = param
