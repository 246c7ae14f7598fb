import math

import pytest

from stretto.cli.scoring import matches
from stretto.cli.uncertainty import difference, pass_rate

FLOWS = """
poor = agent("poor", lambda n: "0" if int(n) > 1 else n)
good = agent("good", str) >> agent("again", str)
crashes = step(lambda n: 1 / 0)
judge = agent("judge", lambda prompt: {"feedback": "", "score": 1, "passed": "\\n0\\n" not in prompt})
"""


def compare(stretto, cases, *options):
    stretto.write("cases.csv", "Question,Expected\n" + "".join(f"{n},{n}\n" for n in cases))
    return stretto("compare", f"{stretto.flow(FLOWS)}:poor", *options, "--cases", "cases.csv")


def test_quality_stands_beside_cost(stretto):
    poor, good = compare(stretto, range(1, 11), "f.py:good", "--json").json["flows"]
    assert (poor["passed"], good["passed"], poor["calls_per_case"], good["calls_per_case"]) == (1, 10, 1, 2)
    assert good["usd_per_case"] > poor["usd_per_case"] and good["against_baseline"]["verdict"] == "better"


def test_a_few_cases_decide_nothing_however_often_they_are_repeated(stretto):
    shown = compare(stretto, [2, 3, 4, 5, 6] * 4, "f.py:good").out
    assert "5/5" in shown and "cannot tell f.py:good from f.py:poor" in shown


def test_a_flows_own_failure_counts_against_it(stretto):
    crashes = compare(stretto, [1, 2], "f.py:crashes", "--json").json["flows"][1]
    assert (crashes["cases"], crashes["passed"], crashes["failed_runs"]) == (2, 0, 2)


def test_cases_that_the_budget_cut_off_are_left_out_for_all_and_done_later(stretto):
    options = "f.py:good", "--run-id", "c", "-j", "1", "--json", "--max-calls"
    ran = compare(stretto, [1, 2, 3], *options, "5")
    assert ran.status == 1 and [flow["cases"] for flow in ran.json["flows"]] == [1, 1]
    assert compare(stretto, [1, 2, 3], *options, "9").status == 0 and len(stretto.calls) == 9


def test_a_judge_scores_equal_answers_once_and_is_not_told_whose(stretto):
    flows = compare(stretto, [1, 2], "f.py:good", "--judge", "f.py:judge", "--json").json["flows"]
    assert [flow["passed"] for flow in flows] == [1, 2]
    assert sum(call.startswith("judge:") for call in stretto.calls) == 3
    assert not any("f.py" in call for call in stretto.calls)


def test_cases_without_answers_need_a_judge(stretto):
    ran = stretto("compare", f"{stretto.flow(FLOWS)}:poor", "--cases", stretto.write("c.csv", "input\n1\n"))
    assert ran.status == 2 and '"expected"' in ran.err and not stretto.calls


def test_criteria_without_a_judge_are_refused(stretto):
    assert compare(stretto, [1], "--criteria", "Short.").status == 2 and not stretto.calls


def test_an_input_of_several_columns_is_pointed_out(stretto):
    stretto.write("c.csv", "question,working,expected\n1,it is 1,1\n")
    assert "columns: question, working." in stretto("compare", f"{stretto.flow(FLOWS)}:good", "--cases", "c.csv").err


def test_what_stops_a_comparison_is_told_once(stretto):
    stretto.flow("main = Agent('a')", "g.py")
    assert compare(stretto, [1, 2], "g.py").err.count("no model is set") == 1


@pytest.mark.parametrize(
    ("output", "expected", "exact", "contains"),
    [
        (' "Paris". ', "paris", True, True),
        (4.0, "4", True, True),
        (1234, "1,234", True, True),
        (1234.5, "1234,5", True, True),
        (1.234, "1,234", False, False),
        ("3,1", "3,10", False, False),
        (True, "TRUE", True, True),
        ("It is 4.", "4", False, True),
        ("It is 42, 4.5, 0.4 or -4", "4", False, False),
        ("invalid", "valid", False, False),
        ({"kind": "Bug", "why": "..."}, '{"kind": "bug"}', True, True),
        ('["a", "b"]', ["b", "a"], False, False),
    ],
)
def test_matching(output, expected, exact, contains):
    assert (matches(output, expected, "exact"), matches(output, expected, "contains")) == (exact, contains)


def test_pass_rates_have_the_exact_interval():
    assert pass_rate(0, 10) == pytest.approx((0, 1 - 0.025**0.1), abs=1e-5)
    assert pass_rate(5, 10) == pytest.approx((0.18709, 0.81291), abs=1e-5)


def paired(wins, losses, cases, comparisons=1):
    ties = [True] * (cases - wins - losses)
    return difference([False] * wins + [True] * losses + ties, [True] * wins + [False] * losses + ties, comparisons)


def test_the_test_is_exact_and_allows_for_several_comparisons():
    assert (paired(6, 0, 50).p, paired(6, 0, 50).verdict) == (pytest.approx(2 / 64), "better")
    assert paired(6, 0, 50, comparisons=2).verdict == "cannot tell"


@pytest.mark.parametrize("cases", [3, 10, 25])
@pytest.mark.parametrize(("win", "loss"), [(0.05, 0.05), (0.4, 0.4), (0.3, 0.05), (0.1, 0.6)])
def test_small_samples_rarely_mislead(cases, win, loss):
    covered = wrong = 0
    for wins in range(cases + 1):
        for losses in range(cases + 1 - wins):
            ways = math.comb(cases, wins) * math.comb(cases - wins, losses)
            chance = ways * win**wins * loss**losses * (1 - win - loss) ** (cases - wins - losses)
            found = paired(wins, losses, cases)
            covered += chance * (found.interval[0] <= win - loss <= found.interval[1])
            wrong += chance * (
                found.verdict not in ("cannot tell", {1: "better", -1: "worse"}.get((win > loss) - (win < loss)))
            )
    assert covered >= 0.93 and wrong <= 0.05
