"""Breaks the core on purpose, in the ways that other frameworks are broken, and expects the suite to notice."""

import itertools

import pytest
from conformance import checks

from stretto import StrettoError
from stretto.core import budget, concurrency, frame
from stretto.journal import desk, history, replay

pytestmark = pytest.mark.looptime


def keys_from_a_counter(patch):
    counters = {}
    key_for = lambda self, *_: str(next(counters.setdefault(self.runtime, itertools.count())))  # noqa: E731
    patch.setattr(frame.Frame, "key_for", key_for)
    replay_in_any_order(patch)


async def nothing(*_):
    return None


def replay_in_any_order(patch):
    patch.setattr(replay.Replay, "_turn", nothing)


def side_effects_repeated_unasked(patch):
    patch.setattr(replay.Replay, "_doubt", lambda *_: None)


def siblings_left_running(patch):
    patch.setattr(concurrency, "stop", nothing)


def no_reservation(patch):
    patch.setattr(budget.Ledger, "hold", lambda *_: None)


def spending_forgotten(patch):
    patch.setattr(history, "spending", lambda records: [])


def silence_means_yes(patch):
    async def yes(*_):
        return desk.Answer()

    patch.setattr(desk.Desk, "_never", yes)


@pytest.mark.parametrize(
    ("fault", "check", "shape"),
    [
        (keys_from_a_counter, checks.crashes, "each"),
        (replay_in_any_order, checks.crashes, "gather"),
        (replay_in_any_order, checks.crashes, "arrivals"),
        (side_effects_repeated_unasked, checks.crashes, "sequential"),
        (siblings_left_running, checks.cancellations, "parallel"),
        (no_reservation, checks.budgets, "parallel"),
        (spending_forgotten, checks.budgets, "sequential"),
        (silence_means_yes, checks.pauses, "as_tool"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
async def test_a_fault_is_noticed(fault, check, shape, monkeypatch):
    fault(monkeypatch)
    with pytest.raises((AssertionError, StrettoError)):
        await check([shape], checks.everywhere)
