"""A model behind an HTTP API: its settings, and one attempt at a request."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, get_args

from ..core.errors import AuthFailed, DefinitionError, ModelError, RateLimited, Refused, suggest
from ..core.limiter import Limiter
from ..core.model import Guarantee, Reply, Request
from ..core.usage import Price
from . import schemas
from .concessions import Concessions
from .failures import unsent
from .limits import CoolDown, PerMinute, shared
from .providers import PROVIDERS, Provider, TypedOutput, locate
from .wire import Json, Reader, Transport, merged

forbid_requests = False
"""While this is set, a request to any server raises `DefinitionError`. `stretto.testing` sets it."""


class HTTPModel(ABC):
    """The settings that every wire format takes. They, and the environment, are read once, at construction.

    `provider` names a preset, and with it a URL, a key variable and prices. Without it, the URL decides, and a key in
    the environment never goes to the `base_url` of somebody else. `client` is an async client of the official SDK,
    which then owns the URL and the key. `options` are merged into each request body. `timeout` is for one attempt.
    Models that set the same limit for the same URL and key share it.
    """

    _home: ClassVar[str] = "openai"
    _path: ClassVar[str]
    _dialect: ClassVar[schemas.Dialect] = schemas.OPENAI

    def __init__(
        self,
        name: str,
        *,
        provider: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        price: Price | str | None = None,
        typed_output: TypedOutput | None = None,
        stream: bool = False,
        retries: int = 4,
        timeout: float = 600,
        max_concurrent: int | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
    ) -> None:
        if not name:
            raise DefinitionError("the model has no name", fix="Name it as its provider does, such as gpt-5-mini.")
        if typed_output not in (None, *get_args(TypedOutput)):
            raise DefinitionError("typed_output is unknown", fix=suggest(str(typed_output), get_args(TypedOutput)))
        if not isinstance(price, Price | str | None):
            raise DefinitionError(f"price is {price!r}", fix="Give Price(input, output), in dollars a million tokens.")
        if not isinstance(retries, int) or retries < 0:
            raise DefinitionError(f"retries is {retries!r}", fix="Give a whole number, or 0 for none.")
        _require_positive(
            timeout=timeout,
            max_concurrent=max_concurrent,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
        )
        if client is not None:
            from .sdk import describe_client

            if base_url or api_key:
                raise DefinitionError("client= has its own URL and key", fix="Leave out base_url= and api_key=.")
            base_url, provider = describe_client(client, provider)
        self._provider, self._url, self._key_env = locate(name, provider, self._home, base_url)
        self._key = (next(filter(None, map(os.environ.get, self._key_env)), "") if api_key is None else api_key).strip()
        self._key_env = self._key_env if api_key is None else ()
        self._client, self._headers, self._options = client, dict(headers or {}), dict(options or {})
        self._state_key = f"{self._provider.name or self._url.netloc}/{self._path}"
        self._concessions = Concessions()

        self.name, self.stream, self.retries, self.timeout = name, stream, retries, timeout
        self.base_url = self._url._replace(query="").geturl()
        self.price = price or (Price(0, 0) if self._provider.local else f"{self._provider.listing}:{name}")
        self.typed_output = typed_output or self._typed_output(self._provider)

        endpoint = self._url.netloc, self._url.path.removesuffix("/v1"), hash(self._key)
        self._cool_down: CoolDown = shared(CoolDown, endpoint)
        self._slots: Limiter | None = shared(Limiter, endpoint, max_concurrent) if max_concurrent else None
        self._requests: PerMinute | None = (
            shared(PerMinute, (endpoint, "requests"), requests_per_minute) if requests_per_minute else None
        )
        self._tokens: PerMinute | None = (
            shared(PerMinute, (endpoint, "tokens"), tokens_per_minute) if tokens_per_minute else None
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, base_url={self.base_url!r})"

    @abstractmethod
    def _body(self, request: Request, stream: bool) -> Json:
        """The request in this wire format, apart from typed output."""

    @abstractmethod
    def _format(self, schema: Mapping[str, Any] | None, strict: bool) -> Json | None:
        """The fields that ask for a schema, or without one for any JSON; `None` if this format has no way to."""

    @abstractmethod
    def _reader(self, request: Request, body: Json) -> Reader: ...

    def _typed_output(self, provider: Provider) -> TypedOutput:
        """Outside Chat Completions, other people's servers tend to accept a schema and ignore it."""
        return provider.typed_output if provider.schema_with_tools else "prompt"

    def _auth(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}

    async def complete(self, request: Request) -> Reply:
        """Make one attempt, after waiting for the endpoint's limits. Cancelling closes the connection."""
        if forbid_requests:
            raise forbidden(self.name)
        body = self._body(request, self.stream or request.on_delta is not None)
        guarantee: Guarantee = "best-effort"
        if request.schema is not None and (typed := self._ask_for(request.schema, bool(request.tools))):
            body, guarantee = merged(body, typed[0]), typed[1]
        if self._concessions.fields:
            self._concessions.apply(body)
        if self._options or request.options:
            body = merged(merged(body, self._options), request.options or {})
        try:
            if self._slots or self._requests or self._tokens or self._cool_down.active:
                reply = await self._send_in_turn(request, body)
            else:
                reply = await self._send(request, body)
        except ModelError as error:
            if error.status in (400, 422) and type(error) is ModelError:
                own = {key: body[key] for key in body.keys() - {*self._options, *(request.options or ())}}
                self._concessions.learn(error, own, request.schema if guarantee != "best-effort" else None)
            raise self._explain(error) from None
        reply.guarantee = guarantee
        return reply

    def _ask_for(self, schema: Mapping[str, Any], tools: bool) -> tuple[Json, Guarantee] | None:
        """The strongest request for typed output that keeps both the schema's meaning and the tools."""
        mode = self.typed_output
        if mode == "prompt" or (tools and not self._provider.schema_with_tools) or not self._concessions.allows(schema):
            return None
        if mode == "json":
            fields, enforced = self._format(None, False), False
        elif self._provider.local:
            fields, enforced = self._format(schema, False), True
        else:
            strict, enforced = schemas.strict(schema, self._dialect)
            fields = self._format(strict or schema, strict is not None)
        return (fields, "constrained" if enforced and mode == "constrained" else "native") if fields else None

    async def _send_in_turn(self, request: Request, body: Json) -> Reply:
        if self._slots:
            await self._slots.acquire()
        try:
            if self._cool_down.active:
                await self._cool_down.wait()
            share = await self._tokens.take(_estimate(request)) if self._tokens else None
            if self._requests:
                await self._requests.take(1)
            if (self._tokens or self._requests) and self._cool_down.active:
                await self._cool_down.wait()
            usage = None
            try:
                reply = await self._send(request, body)
                usage = reply.usage
                return reply
            except ModelError as error:
                usage = error.usage
                raise
            finally:
                if self._tokens and share and usage:
                    self._tokens.correct(share, usage.total_tokens)
        finally:
            if self._slots:
                self._slots.release()

    async def _send(self, request: Request, body: Json) -> Reply:
        reader = self._reader(request, body)
        try:
            await self._transport.send(body, reader)
            if self._cool_down.refusals:
                self._cool_down.accepted()
            return reader.reply()
        except RateLimited as error:
            if error.retryable:
                error.retry_after = self._cool_down.begin(error.retry_after)
            raise
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise ModelError(
                f"the answer is not a reply of the {self._path} API ({type(error).__name__}: {error})",
                fix="Check the base URL, and that the server speaks this format.",
            ) from None

    @cached_property
    def _transport(self) -> Transport:
        if self._client is not None:
            from .sdk import SDKTransport

            return SDKTransport(self._client, self._path, self._headers, self.timeout)
        if self._provider.name and not (PROVIDERS[self._provider.name].local or self._key or self._headers):
            raise unsent(AuthFailed("there is no API key"))
        headers = {**self._auth(), **self._headers}
        if not all(text.isascii() and text.isprintable() for pair in headers.items() for text in pair):
            raise unsent(AuthFailed("the API key or a header holds a line break or a character that is not ASCII"))
        from .transport import HTTPTransport

        return HTTPTransport(self._address(), headers, self.timeout)

    def _address(self) -> str:
        return self._url._replace(path=f"{self._url.path.removesuffix('/' + self._path)}/{self._path}").geturl()

    def _censor(self, said: str) -> str:
        """A server's words on one short line, without any secret that they quote."""
        own = (getattr(self._client, name, None) for name in ("api_key", "auth_token"))
        for value in (self._key, *own, *self._headers.values(), *re.findall(r"=([^&]+)", self._url.query)):
            if isinstance(value, str) and len(secret := value.rpartition(" ")[2]) >= 6:
                said = said.replace(secret, "***")
        return " ".join("".join(char if char.isprintable() else " " for char in said[:600]).split())

    def _explain(self, error: ModelError) -> ModelError:
        """Say which model failed, and where its key comes from."""
        error.message = f"{self.name} at {self._url.netloc}: {self._censor(error.message)}"
        error.args = (error.message,)
        if isinstance(error, Refused):
            error.text = error.details["text"] = self._censor(error.text)
        if isinstance(error, AuthFailed):
            source = f"Set {self._key_env[0]} to" if self._key_env else "Pass as api_key="
            error.fix = f"{'Give the client' if self._client else source} a valid key that may use this model."
        return error


def forbidden(name: str) -> DefinitionError:
    fix = "Use a model from stretto.testing."
    return DefinitionError(f"a real request to {name} was made while requests are forbidden", fix=fix)


def _require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if (value is not None or name == "timeout") and not (isinstance(value, (int, float)) and value > 0):
            raise DefinitionError(f"{name} is {value!r}", fix="Give a number above zero, or leave it out.")


def _estimate(request: Request) -> int:
    """Tokens as providers reckon them before they answer: about four characters each, and the output limit."""
    size = len(str(request.tools))
    for message in request.messages:
        size += len(message.text) + 6000 * len(message.files) + sum(len(call.arguments) for call in message.tool_calls)
    return size // 4 + (request.max_tokens or 500)
