"""`stretto report`: totals over a store or trace files."""

from pathlib import Path
from typing import Annotated

import typer

from .. import observe
from ..journal.sqlite import SQLiteStore
from ..observe import Totals
from .options import DEFAULT_STORE, AsJson, Store
from .output import count, dollars, one_line, out, out_json, seconds, table

COLUMNS = ("RUNS", "COMPLETED", "VERIFIED", "COST", "TOKENS", "PER SUCCESS", "ELAPSED", "CRITICAL", "BUDGET HITS")


def report(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Trace files or stores to read, instead of --store."),
    ] = None,
    by: Annotated[
        str, typer.Option(metavar="NAMES", help="Group by these: pattern, label, flow or any metadata key.")
    ] = "pattern,label",
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Add up success, cost, tokens and time over many runs."""
    sources: list[Path | SQLiteStore] = [*files] if files else [SQLiteStore(store)]
    found = observe.report(*sources, by=[name.strip() for name in by.split(",")])
    if as_json:
        return out_json(found.to_json())
    if not found.total.runs:
        return out(f"There are no runs in {', '.join(map(str, sources))}.")

    groups = {key: [one_line(value, 40) or "-" for value in key] for key in found.groups}
    rows = [[*(name.upper() for name in found.by), *COLUMNS]]
    rows += ([*groups[key], *_figures(totals)] for key, totals in found.groups.items())
    if len(groups) > 1:
        rows.append(["Total", *[""] * (len(found.by) - 1), *_figures(found.total)])
    out(table(rows, right=range(len(found.by), len(rows[0]))))
    out("\nPER SUCCESS is all tokens divided by the verified runs. ELAPSED and CRITICAL are means.")
    for note in _notes(found.total):
        out(note)
    for title, name in (("Route choices", "routes"), ("Voting warnings", "vote_warnings")):
        if tallies := [
            [f"  {', '.join(groups[key])}", f"{times:,}", one_line(text, 160)]
            for key, totals in found.groups.items()
            for text, times in getattr(totals, name).most_common()
        ]:
            out(f"\n{title}\n{table(tallies, right=[1])}")
    return None


def _figures(totals: Totals) -> list[str]:
    usage, per_success = totals.usage, totals.tokens_per_success
    return [
        f"{totals.runs:,}",
        *(f"{number:,} ({number * 100 // totals.runs}%)" for number in (totals.completed, totals.verified)),
        dollars(usage.usd),
        f"{'~' * usage.estimated}{usage.total_tokens:,}",
        "-" if per_success is None else f"{per_success:,.0f}",
        *(seconds(time / totals.runs) for time in (totals.elapsed, totals.critical_path)),
        f"{totals.budget_hits:,}",
    ]


def _notes(total: Totals) -> list[str]:
    others = {status: number for status, number in total.statuses.items() if status != "completed"}
    others["completed with a failed check"] = total.failed_checks
    others["completed with no check"] = total.completed - total.verified - total.failed_checks
    listed = ", ".join(f"{number:,} {what}" for what, number in others.items() if number)
    notes = [f"Not verified: {listed}."] if listed else []
    if total.unpriced:
        notes.append(f"The cost of {count(total.unpriced, 'run')} is unknown, because a model has no price.")
    return notes
