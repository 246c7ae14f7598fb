import re
import sys

import pytest
from patterns.cast import clock, prompts, says

from stretto import Command, MemoryStore, Monitor
from stretto.errors import CannotStart, NotTriggered


def probe(*readings):
    left = list(readings)

    async def health():
        if isinstance(reading := left.pop(0), Exception):
            raise reading
        return reading

    return health


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("trigger", "readings"),
    [
        ("success", [OSError("refused"), False, "it is up"]),
        ("failure", ["OK", True, OSError("it is down")]),
        ("DEGRADED", ["OK", OSError("refused"), "it is DEGRADED"]),
        ("^(a+)+$|is up$", ["a" * 100 + "!", "it is upset", "it is up\n"]),
        (re.compile(r"\d{3}"), ["9 ms", "99 ms", "it is 999 ms"]),
        (lambda reading: reading["load"] > 1, [{"load": 1}, OSError("refused"), {"load": 2, "note": "it is hot"}]),
    ],
)
async def test_the_reactor_runs_once_when_the_trigger_fires(trigger, readings):
    began, reactor = clock(), says("reactor", "diagnosis")
    result = await Monitor(probe(*readings), reactor, trigger=trigger, interval=30).run("the task")
    assert (result.output, result.triggered, result.checks, clock() - began) == ("diagnosis", True, 3, 60)
    assert "the task" in prompts(reactor)[0] and "it is " in prompts(reactor)[0].partition("</observation>")[0]


@pytest.mark.looptime
async def test_no_model_is_called_if_it_never_fires_and_more_checks_resume_it():
    monitor, store = (
        Monitor(probe("OK", "OK", "BAD"), says("reactor", "seen"), trigger="BAD", max_checks=2),
        MemoryStore(),
    )
    with pytest.raises(NotTriggered) as raised:
        await monitor.run("task", store=store, run_id="r")
    assert raised.value.result.usage.calls == 0
    assert (await monitor.replace(max_checks=3).resume("r", store=store)).checks == 3


@pytest.mark.looptime
async def test_a_quiet_watch_can_end_without_an_error():
    flow = Monitor(probe("OK"), says("reactor"), trigger="failure", max_checks=1, on_exhausted="accept_last")
    result = await flow.run("task")
    assert (result.output, result.triggered) == ("OK", False)


@pytest.mark.parametrize("trigger", ["failure", "^DEGRADED", lambda printed: printed == "DEGRADED"])
async def test_a_command_that_exits_with_an_error_is_an_observation(trigger):
    failing, reactor = (
        Command([sys.executable, "-I", "-S", "-c", "print('DEGRADED'); raise SystemExit(1)"]),
        says("r", "seen"),
    )
    result = await Monitor(failing, reactor, trigger=trigger, max_checks=1).run("task")
    assert (result.output, result.verified) == ("seen", None) and "DEGRADED" in prompts(reactor)[0]


async def test_a_probe_that_cannot_start_does_not_count_as_a_failure():
    with pytest.raises(CannotStart):
        await Monitor(Command(["no-such-program"]), says("reactor"), trigger="failure").run("task")


async def test_the_trigger_may_be_async():
    readings = iter([1, 9])

    async def probe():
        return next(readings)

    async def high(reading):
        return reading > 5

    assert (await Monitor(probe, says("reactor", "seen"), trigger=high).run("task")).checks == 2
