"""Responses that are one document."""

import msgspec

from maas_operator.dataplane.dialects import chat_reply, kuadrant, messages_reply, wire
from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.errors import error_body, translate_error
from maas_operator.dataplane.dialects.reply import Reply
from maas_operator.dataplane.dialects.scanner import UsageScanner
from maas_operator.dataplane.dialects.usage import Usage

MAX_REWRITTEN_BYTES = 16 << 20
_GENERATES_TEXT = (Api.CHAT, Api.COMPLETIONS, Api.MESSAGES, Api.RESPONSES)


class PassedBody(Reply):
    """Goes on unchanged. A short one is decoded at its end; a long one is scanned as it passes."""

    _limit = 256 << 10

    def __init__(self, client: Api | None, status: int, prompt_tokens: int) -> None:
        super().__init__(client, status, prompt_tokens)
        self._kept: list[bytes] = []
        self._size = 0
        self._scanner: UsageScanner | None = None
        self._counted = False

    @property
    def usage(self) -> Usage:
        if not self._counted:
            self._count(b"".join(self._kept))
        return self._meter.usage

    def feed(self, chunk: bytes) -> bytes:
        self._size += len(chunk)
        self._kept.append(chunk)
        if self._size > self._limit:
            self._scanner = self._scanner or UsageScanner()
            self._scanner.feed(b"".join(self._kept))
            self._kept.clear()
        return chunk

    def _count(self, body: bytes) -> wire.Payload | None:
        self._counted = True
        if self._scanner is None and (payload := wire.decode(body)):
            self._meter.count(payload)
            return payload
        if self._client in _GENERATES_TEXT:  # Vectors and audio are not output tokens.
            self._meter.count_output(self._size)
        scanner = self._scanner or UsageScanner()
        scanner.feed(body)
        scanner.finish()
        self._meter.report(scanner.usage)
        self.has_total = bool(scanner.usage and scanner.usage.total_tokens)
        return None


class _RewrittenBody(PassedBody):
    rewrites = whole = True
    _limit = MAX_REWRITTEN_BYTES

    def feed(self, chunk: bytes) -> bytes:
        super().feed(chunk)
        return b""

    def finish(self) -> bytes:
        body = b"".join(self._kept)
        self._kept.clear()
        try:
            return self._rewrite(body, self._count(body))
        except (ValueError, RecursionError) as error:
            cause = f"it is over {self._limit >> 20} MiB" if self._scanner else error
            self.status = 502
            return error_body(self._client, 502, f"The model's reply cannot be read: {cause}.")

    def _rewrite(self, body: bytes, payload: wire.Payload | None) -> bytes:
        raise NotImplementedError


class ShapedBody(_RewrittenBody):
    def _rewrite(self, body: bytes, payload: wire.Payload | None) -> bytes:
        return kuadrant.with_total(self._client, body, self.usage)


class TranslatedBody(_RewrittenBody):
    def _rewrite(self, body: bytes, payload: wire.Payload | None) -> bytes:
        if payload is None:
            raise ValueError("it is not the JSON that its provider's apiFormat promises")
        if payload.error:
            self.status = 502
            return translate_error(self._client, 502, body)
        write = chat_reply.completion if self._client is Api.CHAT else messages_reply.message
        return msgspec.json.encode(write(payload, self.usage))


class PassedError(Reply):
    @property
    def usage(self) -> Usage:
        return Usage()


class TranslatedError(PassedError, _RewrittenBody):
    def _rewrite(self, body: bytes, payload: wire.Payload | None) -> bytes:
        return translate_error(self._client, self.status, body)
