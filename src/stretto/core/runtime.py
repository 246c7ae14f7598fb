"""The seam between flows, which only decide, and whatever does the work."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, Protocol

from msgspec import Struct
from typing_extensions import TypeVar

from .settings import DEPS
from .values import Json, digest

if TYPE_CHECKING:
    from .budget import Quote, Reservation
    from .cleanup import Cleanup
    from .concurrency import Group
    from .folds import Folds
    from .frame import Frame
    from .limiter import Limiter
    from .questions import Answer, Asking
    from .result import Result
    from .stopping import Catches
    from .usage import Usage

Deps = TypeVar("Deps", default=Any)


class RunContext(Struct, Generic[Deps]):
    """Given to a tool, step or instructions function that declares a parameter of this type."""

    frame: Frame
    key: str
    retry_of: str = ""
    """The key of an identical effect before it whose outcome is unknown, and whose idempotency key it therefore has.

    For an effect of an earlier run, this is that whole idempotency key, which unlike a key has a hyphen.
    """
    max_tokens: int | None = None
    """The output limit that the budgets allow a model request."""
    usage: Usage | None = None
    """What this effect has used. Set it, and the run and its budgets are charged however the effect ends."""
    waiting: bool = False
    """It is in a queue, or was when it was cancelled, so nothing has been sent."""
    partial: bool = False
    """Some of its work may have been done, even if it fails."""
    keyed: bool = False
    """Its idempotency key has been read, so doing it again is harmless only under that key."""
    mail: int = 0
    """The number of the signal or answer that it has used."""
    reservations: tuple[Reservation, ...] = ()
    """What it, and each effect that it is inside, holds of the budgets."""

    @property
    def deps(self) -> Deps:
        """What the run was given as `deps=`."""
        deps: Deps = DEPS.get(self.frame)
        return deps

    @property
    def path(self) -> str:
        """Where in the run this call is, as in `pipeline/writer/search`."""
        return self.frame.path

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self.frame.runtime.run_id

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt at this effect, across restarts, and different for every other."""
        self.keyed = True
        if "-" in self.retry_of:  # one from an earlier turn of a session, which has that run's nonce already
            return self.retry_of
        return f"{self.frame.runtime.nonce}-{self.retry_of or self.key}"


class Effect:
    """Work that is done once and recorded. Pass one to `perform()`."""

    __slots__ = ()
    kind = "effect"
    acts = False
    """It reads or changes the world, as tools, steps and commands do."""
    idempotent = True
    """It may be repeated unasked after being cut off. One that acts and is not idempotent is a side effect."""
    may_use_key = False
    """It can read its idempotency key."""
    perishable = False
    """It checks the world as it is now, so each resume does it again until a flow above its own has ended."""
    pure = False
    """It only computes a value, so it can be done even while a run is only being read."""
    input: Json = None
    """What the journal shows of it."""
    estimate: Usage | None = None
    """What it is charged if it starts and never says what it used."""

    def digest(self) -> str:
        """Equal for two effects exactly when one's record can answer the other."""
        return digest(self.input)

    def prepare(self) -> None:
        """Called once it is certain to be done rather than replayed, before anything is reserved or recorded."""

    def quote(self) -> Quote | None:
        """The most it can use, if it spends from budgets."""
        return None

    def accept(self, value: Any) -> Json:
        """The record of an outcome that a person supplied. Raises `ValueError` if it could not be one."""
        return value

    async def perform(self, context: RunContext) -> Json:
        """Do the work, and give what is to be recorded."""
        raise NotImplementedError


class EffectRequest(Struct):
    """An effect that a call asks for."""

    frame: Frame
    effect: Effect
    digest: str
    key: str
    cleanup: Cleanup | None = None
    retry_of: str = ""
    """As in `RunContext`."""
    about: str = ""
    """For a question of the runtime's own: its kind, and the key of the effect or call that it is about."""
    begun: float = 0.0
    """When it was last begun in this attempt."""


class Matcher(Protocol):
    """Matches what a resumed flow asks for with what the journal has."""

    def key_for(self, parent: Frame, name: str, first: str, number: int, made: Frame | Json) -> str:
        """As `Frame.next_key`. `first` is the key of the first identical one, and `number` came before this one."""

    def may_have_moved(self, frame: Frame) -> bool:
        """Whether a call that the journal does not have here may be in it somewhere else."""

    async def find_moved(self, frame: Frame) -> None:
        """Give such a call the key under which it is recorded, if there is one."""


class Runtime(Protocol):
    """One run's journal, scheduler and way of asking people."""

    run_id: str
    loop: asyncio.AbstractEventLoop
    format: int
    """Of the journal when the run began."""
    paused: bool
    """Nothing could move, so the run is being wound down."""
    groups: dict[Group, None]
    """Those that are open."""
    calls_with_tasks: int
    """How many open calls have tasks that their own code started. Such code can see the order of outcomes."""
    isolated: bool
    """Other runs in this process must not affect what this one decides."""
    catches: Catches
    folds: Folds | None
    """Set where the finished items of a large fan-out can be folded, or have been."""
    shared: dict[type, Any]
    """What calls keep for one another while this attempt lasts, each thing under its class. It is not stored."""

    @property
    def matcher(self) -> Matcher | None:
        """Set when there were earlier attempts."""

    @property
    def nonce(self) -> str:
        """Tells this run from every other, even one with the same id in another store."""

    def now(self) -> float:
        """The time, as in `time.time()`."""

    def limiter(self, shared: Limiter) -> Limiter:
        """What stands for a process-wide limit in this run."""

    def enter(self, frame: Frame) -> None:
        """A call starts. Restores what earlier attempts at it spent and decided."""

    def leave(self, frame: Frame, result: Result[Any]) -> None:
        """A call has ended."""

    def perform(self, request: EffectRequest) -> Coroutine[Any, Any, Json]:
        """The effect's outcome: the recorded one if there is one, otherwise a new one, recorded before it is used."""

    async def answer(self, asking: Asking, context: RunContext) -> Answer:
        """Wait for a person's answer."""

    async def sleep(self, context: RunContext, seconds: float) -> None:
        """Wait until so many seconds after the effect first began."""

    async def receive(
        self, context: RunContext, name: str, check: Callable[[Any], Json], expires_in: float | None
    ) -> Json:
        """Wait for a signal."""

    def note(self, frame: Frame, key: str, name: str, data: Json) -> bool:
        """Record an event, and say whether it is new."""

    def time_out(self, frame: Frame) -> None:
        """Record that the call ran out of time, and stop it."""

    def ended_at(self, frame: Frame) -> int | None:
        """Where the call's end stands in the journal, if an earlier attempt saw it end."""

    def working(self, change: int) -> None:
        """Count work that will move on by itself. The run pauses only when there is none."""
