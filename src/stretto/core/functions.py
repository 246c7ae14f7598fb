"""Python functions as flows: `@flow` for those that decide, `@step` for those that do the work."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from types import MethodType
from typing import TYPE_CHECKING, Annotated, Any, Protocol, Self, TypeAlias, overload

from typing_extensions import TypeVar

from .budget import Budget
from .callbacks import call_anywhere, is_async
from .effects import perform
from .errors import DefinitionError, NotRecordable
from .flow import AnyFlow, Flow, In, Out
from .frame import here
from .options import BadOption, Convert, NonNegative, tuning
from .references import Reference
from .result import Result
from .retrying import Retries, full_name, with_retries
from .runtime import Effect, RunContext
from .signature import Signature
from .structure import outline_of
from .threads import carry_budgets_into_threads
from .traits import Traits, needs_no_trust
from .values import Json, hashed, snapshot

ExceptionTypes: TypeAlias = type[Exception] | Sequence[type[Exception]]
A = TypeVar("A")
B = TypeVar("B")
FlowLike: TypeAlias = AnyFlow | Callable[..., Any]
"""What a pattern's slot takes: a flow, or a bare function, which becomes a step."""


if TYPE_CHECKING:
    Returning: TypeAlias = Out | Result[Out] | Coroutine[Any, Any, "Returning[Out]"]
    """What a function returns to give an `Out`. Only in a recursive union does mypy try the bare `Out` last."""

    class _Def(Protocol[Out]):
        """A function. Unlike `Callable`, no flow matches it, which would keep a type checker from choosing."""

        __name__: str

        def __call__(self, *args: Any, **kwargs: Any) -> Returning[Out]: ...

    class _Partial(Protocol[Out]):
        @property
        def func(self) -> Callable[..., Returning[Out]]: ...
        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    FlowOf: TypeAlias = Flow[In, Out, Any] | _Def[Out] | _Partial[Out]
    """`FlowLike`, for a slot whose input and output a type checker is to follow."""

    Item = TypeVar("Item", default=Any, covariant=True)

    class Keyed(Protocol[Out, Item]):
        """A `Mapping[str, Item]` in place of what decides `Out`. Matching it makes that `Any`, not its default."""

        def items(self) -> Iterable[tuple[str, Item]]: ...
        def __getattribute__(self, name: str, /) -> Out: ...
else:
    FlowOf, Keyed = Flow[In, Out, Any] | Callable[..., Any], Mapping


@dataclass(frozen=True, eq=False, repr=False)
class Function(Flow[In, Out]):
    """A function's one parameter is the input. With several, the input is a mapping of them by name."""

    function: Callable[..., Any]
    _: KW_ONLY
    version: str | int | None = None
    """Change it with the function's behaviour, and runs begun before the change are refused on resume."""

    def __post_init__(self) -> None:
        if not callable(self.function):
            fix = "Options go by keyword, as in @step(name=...)."
            raise DefinitionError(f"{self.function!r:.60} is not a function", fix=fix)
        named = self.function.func if isinstance(self.function, partial) else self.function
        doc = inspect.getdoc(named) if inspect.isroutine(named) else None
        first_paragraph = (doc or "").partition("\n\n")[0]
        object.__setattr__(self, "name", self.name or getattr(named, "__name__", type(named).__name__).strip("<>"))
        object.__setattr__(self, "description", self.description or first_paragraph)
        object.__setattr__(self, "__doc__", doc)
        super().__post_init__()

    @cached_property
    def signature(self) -> Signature:
        """What the function takes and returns."""
        return Signature(self.function, self.name)

    def declared_traits(self) -> Traits:
        self._check_annotations()  # a run asks for the traits before it spends anything
        return Traits(is_code=True)

    def _check_annotations(self) -> None:
        _ = self.signature

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """As a method, it is bound like one."""
        if instance is None or next(iter(inspect.signature(self.function).parameters), "") != "self":
            return self
        return self.replace(function=MethodType(self.function, instance))

    @property
    def input_type(self) -> Any:
        return self.signature.input_type

    @property
    def output_type(self) -> Any:
        return self.signature.returns.annotation

    def __call__(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Out]:
        return super().__call__(self.signature.pack(args, kwargs))


@needs_no_trust
@dataclass(frozen=True, eq=False, repr=False)
class FlowFunction(Function[In, Out]):
    """Plain Python that calls other flows. It runs again on resume, while what it called answers from the journal."""

    runs_own_code = True

    _: KW_ONLY
    self_contained: bool = tuning(False)
    """Neither it nor a `@flow` that it calls changes an object outside itself, so a long `Each` may skip it."""

    def skippable_callback(self) -> object:
        return self.function if self.self_contained else None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_async(self.function):
            raise DefinitionError("a @flow must be an async function", path=self.name, fix="Use `async def`, or @step.")

    async def execute(self, input: Any) -> Any:
        frame = here()
        return await self.signature.bind(self.signature.arguments(input), RunContext(frame, frame.key))()


def _as_exception_types(given: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise BadOption("is not a class of exception", "Give one, or several, as in (ConnectionError, TimeoutError).")
    return kinds


@needs_no_trust
@dataclass(frozen=True, eq=False, repr=False)
class Step(Function[In, Out]):
    """The user's own I/O, run once and recorded. An exception in it becomes a `StepFailed`.

    Cut off mid-flight, it is repeated on resume only if it is `idempotent`; otherwise the run asks.
    """

    _: KW_ONLY
    idempotent: bool = False
    retries: NonNegative = tuning(0)
    """How often to try again after an exception, with a growing wait and the same idempotency key."""
    retry_on: Annotated[ExceptionTypes, Convert(_as_exception_types)] = tuning(Exception)
    """The exceptions that are worth another try."""

    def skippable_callback(self) -> object:
        return self.function

    def _check_annotations(self) -> None:
        try:
            self.signature.returns.check()
        except NotRecordable as error:
            error.path = self.name
            raise

    async def execute(self, input: Any) -> Any:
        return await self.perform(self.signature.arguments(input), here().input_json)

    async def perform(self, arguments: dict[str, Any], shown: Json) -> Any:
        """Call the function as an effect. `shown` is the arguments as the journal is to show them."""
        here().in_step = True
        return self.signature.returns.load(await perform(FunctionCall(self, arguments, shown)))


class FunctionCall(Effect):
    """One call of a step's or a tool's function, with all its retries."""

    kind = "step"
    acts = True

    def __init__(self, step: Step, arguments: dict[str, Any], shown: Json) -> None:
        self.step = step
        self.arguments = arguments
        self.input = shown
        self.idempotent = step.idempotent
        self.may_use_key = step.signature.takes_context
        self.retries = None
        if step.retries:
            self.retries = Retries(step.retries, [full_name(kind) for kind in _as_exception_types(step.retry_on)])

    def digest(self) -> str:
        return hashed(outline_of(self.step).fingerprint, super().digest())

    def accept(self, value: Any) -> Json:
        return self.step.signature.returns.accept(value)

    async def perform(self, context: RunContext) -> Json:
        step = self.step
        if context.frame.ledgers:
            carry_budgets_into_threads()
        if self.retries:
            value = await with_retries(partial(self._call, context), context, self.retries, idempotent=self.idempotent)
        else:
            value = await self._call(context)
        return step.signature.returns.dump(value)

    async def _call(self, context: RunContext) -> Any:
        # A copy, because a change that the function makes to its arguments would not be made again on resume.
        arguments = snapshot(self.arguments)
        try:
            return await call_anywhere(self.step.signature.bind(arguments, context))
        except asyncio.CancelledError:
            if not is_async(self.step.function):
                context.frame.warn("a sync function cannot be stopped: its thread runs on, and its result is dropped")
            raise


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[[A], Returning[B]], /) -> Flow[A, B]: ...
    @overload
    def __call__(self, function: Callable[[A, RunContext[Any]], Returning[B]], /) -> Flow[A, B]: ...
    @overload
    def __call__(self, function: Callable[..., Returning[B]], /) -> Function[Any, B]: ...
    @overload
    def __call__(
        self,
        *,
        name: str = "",
        description: str = "",
        timeout: float | None = None,
        budget: Budget | None = None,
        version: str | int | None = None,
        self_contained: bool = False,
        idempotent: bool = False,
        retries: int = 0,
        retry_on: ExceptionTypes = Exception,
    ) -> _Decorator: ...


def decorator(kind: Callable[..., Any]) -> Any:
    """A decorator that works bare and with options."""

    def decorate(function: Any = None, /, **options: Any) -> Any:
        return partial(kind, **options) if function is None else kind(function, **options)

    decorate.__doc__ = kind.__doc__
    return decorate


flow: _Decorator = decorator(FlowFunction)
step: _Decorator = decorator(Step)


def as_flow(candidate: FlowLike | str, *, idempotent: bool = False) -> AnyFlow:
    """A flow as it is, a bare function as a step, and a name as a reference to a member of a `Team`."""
    if isinstance(candidate, Flow):
        return candidate
    if isinstance(candidate, str) and candidate:
        return Reference(name=candidate)
    if isinstance(candidate, type) and issubclass(candidate, Flow):
        raise DefinitionError(f"{candidate.__name__} is a class, not a flow", fix=f"Write {candidate.__name__}(...).")
    if callable(candidate):
        return Step(candidate, idempotent=idempotent)
    fix = "Use an agent, a pattern or a function. Patterns take their flows in a list: Sequential([a, b])."
    raise DefinitionError(f"{candidate!r:.60} is not a flow", fix=fix)


def by_name(flows: Iterable[FlowLike] | Mapping[str, FlowLike]) -> dict[str, AnyFlow]:
    """Flows that are chosen by name, given as a mapping or as a list in which no name comes twice."""
    if isinstance(flows, Mapping):
        for name in flows:
            if not isinstance(name, str):
                raise DefinitionError(f"the name {name!r} is not text", fix=f'Write "{name}", in quotes.')
        return {name: as_flow(member) for name, member in flows.items()}
    if isinstance(flows, str) or not isinstance(flows, Iterable):
        raise DefinitionError(f"expected several flows, not {flows!r:.60}", fix="Put them in a list.")
    named: dict[str, AnyFlow] = {}
    for member in map(as_flow, flows):
        if member.name in named:
            raise DefinitionError(f'two flows are named "{member.name}"', fix="Rename one, or pass a mapping.")
        named[member.name] = member
    return named
