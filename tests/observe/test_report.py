import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies as st

from stretto import (
    Approval,
    Budget,
    BudgetExceeded,
    Dag,
    MemoryStore,
    Node,
    Parallel,
    Race,
    Reflect,
    Route,
    Runs,
    Sequential,
    Usage,
    Vote,
)
from stretto.cli import main
from stretto.errors import RunError
from stretto.journal.runtime import JournalRuntime
from stretto.observe import report, trace_lines, trace_to


@pytest.fixture
async def file(tmp_path, store, agent, pipeline):
    """The trace of eight runs that ended in different ways, which are in `store` too."""
    file, writer, voter = tmp_path / "trace.jsonl", agent("writer"), agent("voter", "yes")
    with trace_to(file):
        for verdict in (True, False):
            checked = Reflect(writer, check=lambda draft, verdict=verdict: verdict, max_iterations=1)
            await checked.run("x", store=store, metadata={"label": "essays"})
        await pipeline.run("x", store=store)
        paused = await pipeline.run("x", store=store)
        await pipeline.resume(paused.run_id, store=store, answers={paused.pending[0].id: True})
        for _ in range(2):
            await Route(lambda request: "billing", [agent("billing"), agent("sales")]).run("x", store=store)
        await Vote(voter, count=3).run("x", store=store, metadata={"team": "search"})
        with suppress(BudgetExceeded):
            await Sequential([writer, writer]).run("x", store=store, budget=Budget(calls=1))
    return file


@pytest.fixture
def virtual_clock(monkeypatch):
    monkeypatch.setattr(JournalRuntime, "now", staticmethod(lambda: 1000 + asyncio.get_running_loop().time()))


def test_the_totals_are_the_runs_own(file, store):
    own = Usage.sum(run.usage for run in Runs(store).list())
    for source in (store, file):
        total = report(source).total
        assert (total.runs, total.usage, total.usage.usd) == (8, own, pytest.approx(own.usd))


def test_a_store_and_its_trace_give_the_same_report(file, store):
    def figures(source):
        return report(source).to_json()["groups"]

    for stored, traced in zip(figures(store), figures(file), strict=True):
        for time in ("elapsed", "critical_path"):
            assert stored.pop(time) == pytest.approx(traced.pop(time), abs=1e-3)
        assert stored.pop("usage") == pytest.approx(traced.pop("usage"))
        assert stored == traced


def test_a_run_in_several_sources_counts_once(file, store):
    assert report(file, file).total.usage == report(file, store, store).total.usage == report(store).total.usage


def test_completing_is_kept_apart_from_being_verified(file):
    essays = report(file).groups["Reflect", "essays"]
    assert (essays.runs, essays.completed, essays.verified, essays.failed_checks) == (2, 2, 1, 1)
    assert essays.tokens_per_success == 220
    assert report(file).groups["Route", "route"].tokens_per_success is None


def test_budget_hits_routes_and_voting_warnings_are_counted(file):
    total = report(file).total
    assert (total.budget_hits, total.routes) == (1, {"billing": 2})
    assert ["same model" in warning for warning in total.vote_warnings.elements()] == [True]


def test_a_trace_without_content_still_has_routes_and_warnings(file, store):
    file.write_text("".join(line for run in Runs(store).list() for line in trace_lines(store, run.id, content=False)))
    assert (report(file).total.routes, report(file).total.vote_warnings.total()) == ({"billing": 2}, 1)


def test_runs_can_be_grouped_by_any_metadata(file):
    assert {key: row.runs for key, row in report(file, by="team").groups.items()} == {("",): 7, ("search",): 1}


def test_a_misspelt_grouping_is_refused(file):
    with pytest.raises(RunError, match='Did you mean "team"'):
        report(file, by="teem")


async def test_an_unknown_price_is_not_a_zero(agent):
    store = MemoryStore()
    await agent("priced").run("x", store=store)
    await agent("unpriced", price=None).run("x", store=store)
    assert (report(store).total.usage.usd, report(store).total.unpriced) == (None, 1)


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("build", "elapsed", "critical"),
    [
        (lambda a: Sequential([a(1), Parallel([a(2), a(5)]), a(1)]), 7, 7),
        (lambda a: Dag({"a": a(1), "b": a(4), "c": Node(a(5), deps=["a"]), "d": Node(a(1), deps=["b"])}), 6, 6),
        (lambda a: Race([a(2), a(9)]), 2, 2),
        (lambda a: Sequential([a(1), Approval(), a(2)]), 63, 3),
        (lambda a: Parallel([Approval(), a(2)]), 60, 2),
    ],
)
async def test_the_critical_path_is_the_longest_chain_of_work(virtual_clock, agent, build, elapsed, critical):
    async def slow_person(question):
        await asyncio.sleep(60)
        return True

    store = MemoryStore()
    await build(lambda seconds: agent(f"takes_{seconds}", seconds=seconds)).run(
        "x", store=store, on_question=slow_person
    )
    total = report(store).total
    assert (total.elapsed, total.critical_path) == pytest.approx((elapsed, critical))


def test_a_file_saved_on_windows_reads_the_same(file, tmp_path):
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert report(saved) == report(file)


def test_a_damaged_line_is_named(file):
    lines = file.read_text().splitlines()
    file.write_text("\n".join([*lines[:2], lines[2][:40], *lines[3:]]))
    with pytest.raises(RunError, match=r"line 3 of .* is not a span"):
        report(file)


def test_a_wrong_value_anywhere_in_a_span_gives_a_report_or_a_clear_error(file):
    lines = file.read_text().splitlines()

    @settings(derandomize=True, max_examples=100, deadline=None)
    @given(st.data())
    def check(data):
        span = json.loads(data.draw(st.sampled_from(lines)))
        part = data.draw(st.sampled_from([span, span["attributes"], span["context"]]))
        part[data.draw(st.sampled_from(sorted(part)))] = data.draw(st.sampled_from([None, "x", -1, 1.5, [], [1], {}]))
        file.write_text(json.dumps(span))
        try:
            assert report(file).to_json()["total"]["runs"] == 1
        except RunError as error:
            assert "line 1 of" in error.message

    check()


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(RunError, match="cannot read"):
        report(tmp_path / "absent.jsonl")


def test_the_command_prints_a_row_for_each_pattern_and_label(file, capsys):
    with pytest.raises(SystemExit):
        main(["report", str(file)])
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert rows[1].startswith("Reflect essays 2 2 (100%) 1 (50%) $0.000280 220 220")
    assert "Route, route 2 billing" in rows


async def test_the_command_prints_a_label_as_text(store, agent, capsys):
    await agent("a").run("x", store=store, metadata={"label": "\x1b[31mred\nline"})
    with pytest.raises(SystemExit):
        main(["report", "--store", str(store)])
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["Agent", "red", "line"]
