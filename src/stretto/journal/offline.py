"""The replay of an exported run, with no model, tool or person."""

from __future__ import annotations

import os
from typing import Any

from ..core.errors import ReplayMismatch
from ..core.flow import AnyFlow
from ..core.frame import Frame, numbered
from ..core.result import Result
from ..core.runtime import EffectRequest, Matcher
from ..core.values import Json, as_text, plain
from ..text.secrets import redact_data
from .attempt import Attempt
from .exports import Export, FilePath, read_export
from .history import History
from .info import RunInfo
from .read_only import ReadingRuntime, ReadOnlyLog
from .reading import without_final_void
from .records import EffectBegun
from .replay import Replay
from .running import blocking
from .waiting import Answers


async def replay(flow: AnyFlow, file: FilePath, *, deps: Any = None) -> Result[Any]:
    """Run a flow against an exported run. Raises `ReplayMismatch`, with the path, if it asks for anything else."""
    return await replay_export(flow, read_export(file), deps=deps)


async def replay_export(flow: AnyFlow, export: Export, *, deps: Any = None) -> Result[Any]:
    """`replay` for an export that has been read already."""
    info, records = export
    info.budget = None
    log = ReadOnlyLog(RunInfo.from_json(info.to_json()), without_final_void(records))
    runtime = _Offline(log, info, Answers({}, None))
    result = await Attempt(runtime, flow, ..., {"deps": deps}, lambda: records).run(None)
    if result.error:
        result.error.result = result
        raise result.error
    return result


def replay_sync(flow: AnyFlow, file: FilePath, *, deps: Any = None) -> Result[Any]:
    """`replay` for sync code."""
    return blocking(lambda: replay(flow, file, deps=deps))


class _ByAppearance:
    """Redaction changes digests, and so keys. Calls are matched by path instead, and effects by what they show."""

    def __init__(self, replay: Replay) -> None:
        self._claims = replay.claims
        self._history = history = replay.history
        self._calls = {(history.parents[key], _last_part(call.path)): key for key, call in history.calls.items()}

    def key_for(self, parent: Frame, name: str, first: str, number: int, made: Frame | Json) -> str:
        if isinstance(made, Frame):
            key = self._calls.get((parent.key, _last_part(made.path)))
        else:
            shown = redact_data(plain(made))
            alike = (begin for begin in self.unclaimed(parent) if begin.kind == name and begin.value == shown)
            key = next((begin.key for begin in alike), None)
        if key is None:
            return numbered(f"{first}?", number)
        self._claims.claim(key)
        return key

    def unclaimed(self, call: Frame) -> list[EffectBegun]:
        """The effects of a call that could still answer."""
        history: History = self._history
        keys = [key for key in history.entries(call.key) if key in history.begins and key not in self._claims.claimed]
        return [history.begins[key] for key in keys if key in history.outcomes or key in history.unfinished]

    def may_have_moved(self, frame: Frame) -> bool:
        return False

    async def find_moved(self, frame: Frame) -> None:
        raise NotImplementedError


def _last_part(path: str) -> str:
    return path.rpartition("/")[2]


class _Offline(ReadingRuntime):
    checks_definitions = False
    waits_for_timers = True

    def make_matcher(self, replay: Replay) -> Matcher:
        self._by_appearance = _ByAppearance(replay)
        return self._by_appearance

    def mismatch(self, request: EffectRequest) -> ReplayMismatch:
        asked = as_text(redact_data(plain(request.effect.input)))
        found = "no such outcome"
        recorded = self._by_appearance.unclaimed(request.frame)
        if recorded:
            other = as_text(recorded[0].value)
            start = max(len(os.path.commonprefix([asked, other])) - 40, 0)  # noqa: RUF071
            asked = asked[start:]
            found = f"{other[start:]:.200}"
        message = f"the flow asks for a {request.effect.kind} effect with {asked:.200}, where the recording has {found}"
        return ReplayMismatch(message, path=request.frame.path, fix="If the change is intended, record the run again.")
