import pytest
from patterns.cast import DOWN, prompts, says

from stretto import Dossier
from stretto.errors import InvalidOutput, TooFewSucceeded

pytestmark = pytest.mark.looptime
SOURCES = {"runbook": "The time-out is\n300 seconds. Don\u2019t retry.", "config": "timeout = 10.5"}
REPORT = {
    "findings": [{"text": "No retries.", "sources": ["runbook"]}],
    "conflicts": [{"text": "300 or 10.5 s.", "sources": ["runbook", "config"]}],
    "gaps": ["Who set it."],
}


def quoting(*quotes):
    return {"claims": [{"claim": f"claim of {quote}", "quote": quote} for quote in quotes]}


async def test_the_report_cites_its_sources_and_keeps_conflicts_gaps_and_failures():
    extractor, synthesizer = says("extractor", quoting("is 300 seconds"), quoting("10.5")), says("synthesizer", REPORT)
    result = await Dossier(SOURCES | {"ticket": says("ticket", DOWN)}, synthesizer, extractor=extractor).run(
        "how long?"
    )
    expected = (
        "No retries. [runbook]",
        "300 or 10.5 s. [runbook, config]",
        "Who set it.",
        f"ticket: {DOWN}",
        '[config] "10.5"',
    )
    assert all(f"- {line}" in result.output for line in expected)
    assert result.failed == {"ticket": DOWN} and DOWN in prompts(synthesizer)[0]
    assert "timeout = " not in prompts(extractor)[0]


@pytest.mark.parametrize("quote", ["is 30", "is 60 seconds", "timeout = 10.5", "", "."])
async def test_a_claim_whose_quote_is_not_in_its_source_never_reaches_the_synthesizer(quote):
    extractor, synthesizer = says("extractor", quoting("don't retry", quote), quoting("10.5")), says("s", REPORT)
    result = await Dossier(SOURCES, synthesizer, extractor=extractor).run("how long?")
    assert [claim.quote for claim in result.rejected] == [quote] and result.warnings
    assert prompts(synthesizer)[0].count("claim of") == 2


async def test_it_needs_two_usable_sources():
    with pytest.raises(TooFewSucceeded, match="config: no claim is backed"):
        await Dossier(SOURCES, says("both", quoting("300"), quoting("= 10"))).run("how long?")


async def test_no_source_is_read_when_too_few_could_be_fetched():
    with pytest.raises(TooFewSucceeded, match=DOWN):
        await Dossier({"a": "text", "b": says("b", DOWN)}, says("unused")).run("how long?")


@pytest.mark.parametrize("sources", [["wiki"], []])
async def test_a_finding_must_cite_a_usable_source(sources):
    report = {"findings": [{"text": "So it is.", "sources": sources}]}
    with pytest.raises(InvalidOutput, match="source"):
        await Dossier(SOURCES, says("both", quoting("300"), quoting("10.5"), report, report)).run("how long?")
