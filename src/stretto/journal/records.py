"""The records of a run's journal, one type for each kind. docs/runs.md describes how they are stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from msgspec import NODEFAULT, Struct, convert
from msgspec.structs import astuple

from ..core.cleanup import Cleanup
from ..core.result import Status
from ..core.usage import Usage
from ..core.values import Json

FORMAT = 2
"""Of the journals, stores and exports that this release writes. It reads every earlier one."""
WAITS = ("question", "sleep", "signal")
"""The kinds of effect that only wait. One that is taken up again keeps the time at which it first began."""


class Record(Struct, gc=False, forbid_unknown_fields=True):
    """One entry of a run's journal. `key` names the call, effect or event that it is about.

    A record holds only JSON and so is part of no cycle. The garbage collector therefore need not pass over a journal.
    """

    key: str
    time: float

    @property
    def type(self) -> str:
        """The name under which records of its class are stored."""
        return _NAMES[self.__class__]

    def to_json(self) -> dict[str, Json]:
        """The record as it is stored, without the fields that have their defaults."""
        data: dict[str, Json] = {"type": _NAMES[self.__class__]}
        for name, value, default in zip(self.__struct_fields__, astuple(self), _DEFAULTS[self.__class__], strict=True):
            if value != default:
                data[name] = value
        if "usage" in data:
            data["usage"] = _usage_json(data["usage"])
        return data

    @staticmethod
    def from_json(data: Mapping[str, Json]) -> Record:
        """A record from what `to_json` gave, in this format or an earlier one."""
        kind, fields = _type_and_fields(data)
        if "usage" in fields:
            fields["usage"] = Usage(**fields["usage"])
        if "cleanup" in fields:
            after, causes = fields["cleanup"]
            fields["cleanup"] = Cleanup(after, tuple(causes))
        return kind(**fields)

    @staticmethod
    def check_json(data: Mapping[str, Json]) -> None:
        """Raise `ValueError` unless each field holds what its annotation says. `from_json` does not look."""
        kind, fields = _type_and_fields(data)
        convert(fields, kind)


class Defined(Record, tag="outline"):
    """The run began, or went on with a changed definition."""

    input: Json = None
    """The run's input, as `{"input": ...}`, or as `{"arguments": ...}` for a function that was called by name."""
    outline: Json = None
    """The names and fingerprints of its flows. A fork has none until it is first resumed."""
    data_digests: Json = None
    """As in `Structure`."""
    format: int = 1
    """In which the run began."""


class CallStarted(Record, tag="call"):
    """A flow was called. `kind` is its class, `value` its input and `digest` its fingerprint."""

    parent: str = ""
    kind: str = ""
    value: Json = None
    digest: str = ""
    path: str = ""
    cleanup: Cleanup | None = None


class CallEnded(Record, tag="end"):
    """A call ended. `value` is its output."""

    status: Status
    value: Json = None
    verified: bool | None = None
    error: Json = None
    causes: Sequence[str] = ()
    """The keys of the records that led to its error."""
    elapsed: float | None = None
    """If it was cancelled: the seconds since its attempt began, which no timer that cancelled it can exceed."""


Repeat = Literal["", "once", "keyed", "idempotent", "check"]
"""Whether an effect that acts may be done again: never unasked; only under the same idempotency key, if it turns out to
read that; freely; or freely, and it changes nothing. Empty for one that does not act."""


class EffectBegun(Record, tag="begin"):
    """An effect started. `value` is its input, and `usage` what it is charged if no outcome follows."""

    parent: str
    kind: str
    value: Json = None
    digest: str = ""
    usage: Usage | None = None
    status: Repeat = ""
    cleanup: Cleanup | None = None
    about: str = ""
    """For a question of the runtime's own, what it is about."""
    elapsed: float | None = None
    """For a side effect, as in `CallEnded`."""


OutcomeStatus = Literal["completed", "failed", "cancelled", "skipped"]


class EffectEnded(Record, tag="outcome"):
    """An effect ended, or a call's timeout fired. `value` is the result, or the error if it failed.

    "skipped" means that it was cut off before anything was sent. The `kind` "reservation" means before it began.
    """

    parent: str
    kind: str
    status: OutcomeStatus
    value: Json = None
    usage: Usage | None = None
    keyed: bool = False
    """It read its idempotency key."""
    elapsed: float | None = None
    """If it was cancelled, as in `CallEnded`."""
    mail: int = 0
    """The number of the signal or answer that it used, which nothing else may."""


class EventNoted(Record, tag="event"):
    """A call used `emit()` or `warn()`. `kind` is the event's name, and `value` its data."""

    parent: str
    kind: str
    value: Json = None


class Voided(Record, tag="void"):
    """The outcomes and ends under `keys` no longer answer."""

    kind: Literal["retry", "retry_failed", "stale", "replaced"]
    """They ended the run; were absorbed, and `retry_failed` asked for them; read a world that has since changed; or
    are questions that are no longer asked."""
    keys: Sequence[str] = ()


class Placed(Record, tag="place"):
    """A call or an effect stands among those of `parent` right after `after`, or first if that is empty."""

    parent: str
    after: str = ""
    instead_of: str = ""
    """If it has moved here from elsewhere, the key that it would otherwise have here."""


class Abandoned(Record, tag="abandon"):
    """The run did a side effect after passing these calls or effects by. To make one of them is to go back on that."""

    keys: Sequence[str] = ()


class Acknowledged(Record, tag="acknowledge"):
    """A person was shown the side effects under `keys`, which no longer fit the run, and chose to go on.

    `key` is the effect that they were asked about, if there was one.
    """

    keys: Sequence[str] = ()
    repeated: str = ""
    """The one among them that they chose to have done again."""


class Restarted(Record, tag="restart"):
    """A person chose to begin this call afresh. Nothing that it did before answers any more."""


class Edited(Record, tag="edit"):
    """A fork gives this call another input, or an output in place of running it."""

    kind: Literal["input", "output"]
    value: Json = None


class Marked(Record, tag="mode"):
    """A fact about the whole run: "changes" were allowed, or its "trace" has the ids in `data`."""

    kind: str
    data: Json = None


class Folded(Record, tag="fold"):
    """Items of the call `key` have finished, and a resume may go on without their records.

    Each is a `FoldedItem` as a list. `definition` is a digest of their flow.
    """

    definition: str
    items: Sequence[tuple[str, int, Json, list[str]]] = ()


class LeftOut(Record):
    """Never stored. A lean reading has it in place of a `Folded`, for the items whose records it has left out."""

    definition: str
    outputs: dict[int, Json]
    written: list[str]
    charges: list[Usage]


GAP = Record("", 0.0)
"""Never stored. A lean reading has it in place of each record that it has left out."""

AnyRecord = (
    Defined | CallStarted | CallEnded | EffectBegun | EffectEnded | EventNoted | Voided | Placed | Acknowledged
    | Restarted | Abandoned | Edited | Marked | Folded
)  # fmt: skip
_NAMES: dict[type[Record], str] = {kind: kind.__struct_config__.tag for kind in get_args(AnyRecord)}
_TYPES = {name: kind for kind, name in _NAMES.items()}


def _defaults_of(kind: type[Record]) -> list[object]:
    required = len(kind.__struct_fields__) - len(kind.__struct_defaults__)
    return [NODEFAULT] * required + list(kind.__struct_defaults__)


_DEFAULTS = {kind: _defaults_of(kind) for kind in _NAMES}


def _usage_json(usage: Usage) -> dict[str, Json]:
    """Unlike `Usage.to_json`, this looks no price up."""
    data = {}
    for name in usage.__slots__:
        value = getattr(usage, name)
        if value and name != "parts":
            data[name] = value
    data["price"] = usage.usd if usage.parts else usage.price
    return data


def _type_and_fields(data: Mapping[str, Json]) -> tuple[type[Record], dict[str, Json]]:
    fields = dict(data)
    kind = _TYPES[fields.pop("type")]
    # Format 1 had one type of record, which kept these under `value` and `data`.
    if kind is CallEnded and "data" in fields:
        fields.update(fields.pop("data"))
    elif kind is Voided and "value" in fields:
        fields["keys"] = fields.pop("value")
    elif kind is Defined and "data" in fields:
        fields["input"] = fields.pop("data")
        fields["outline"] = fields.pop("value", None)
    return kind, fields
