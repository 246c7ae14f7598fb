"""Which records a lean reading leaves out, and when what remains is enough for a resume."""

import pytest
from msgspec.structs import replace

from stretto.core.cleanup import Cleanup
from stretto.journal.leaving_out import LeanJournal, tells_enough
from stretto.journal.records import (
    GAP,
    Abandoned,
    CallEnded,
    CallStarted,
    Defined,
    EffectBegun,
    EffectEnded,
    EventNoted,
    Folded,
    Placed,
    Voided,
)

START = [Defined("", 0.0), CallStarted("root", 0.0)]
CALL = CallStarted("item", 0.0, "root")
BEGIN = EffectBegun("effect", 0.0, "item", "step")
OUTCOME = EffectEnded("effect", 0.0, "item", "step", "completed")
END = CallEnded("item", 0.0, "completed")
FOLD = Folded("root", 0.0, "definition", [("item", 0, "output", [])])


def lean(*records):
    journal = LeanJournal()
    journal.extend([*START, *records])
    return journal.records


def test_the_records_of_a_folded_item_give_way_and_the_others_keep_their_positions():
    other = CallStarted("other", 0.0, "root")
    *records, left_out = lean(CALL, BEGIN, other, OUTCOME, END, FOLD)
    assert records == [*START, GAP, GAP, other, GAP, GAP]
    assert left_out.outputs == {0: "output"}
    assert tells_enough([*records, left_out])


@pytest.mark.parametrize(
    "inside",
    [
        [replace(BEGIN, status="check"), OUTCOME],
        [replace(BEGIN, kind="question"), OUTCOME],
        [BEGIN, replace(OUTCOME, status="failed")],
        [EventNoted("event", 0.0, "item", "warning")],
        [CallStarted("loser", 0.0, "item"), CallEnded("loser", 0.0, "cancelled")],
    ],
)
def test_an_item_that_did_not_simply_go_well_keeps_its_records(inside):
    *records, left_out = lean(CALL, *inside, END, FOLD)
    assert records == [*START, CALL, *inside, END]
    assert not left_out.outputs


@pytest.mark.parametrize(
    "later",
    [
        Voided("", 0.0, "retry", ["effect"]),
        CallEnded("root", 0.0, "failed", causes=["effect"]),
        CallStarted("new", 0.0, "item"),
        OUTCOME,
        Placed("root", 0.0, ""),
        Abandoned("", 0.0, ["root"]),
        CallStarted("refund", 0.0, "root", cleanup=Cleanup("exception", ())),
    ],
)
def test_a_resume_needs_the_whole_journal_after(later):
    assert not tells_enough(lean(CALL, BEGIN, OUTCOME, END, FOLD, later))
