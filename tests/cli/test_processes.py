"""What needs a process of its own: signals, pipes and a terminal."""

import json
import os
import re
import select
import signal
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.live, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and ptys")]

HANGS = """
async def until_released(text):
    note(f"waiting:{text}")
    while not os.path.exists("released"):
        await asyncio.sleep(0.01)
    return text
"""
SLOW_MODEL = HANGS + "slow = Agent('slow', model=FunctionModel(lambda request: until_released(request.prompt)))\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_a_run_that_the_printed_command_finishes(stretto, number, status):
    process = stretto.spawn("run", stretto.flow(SLOW_MODEL + "main = agent('a') >> slow"), "hi", "--run-id", "r")
    stretto.wait_for_calls(2)
    process.send_signal(number)
    assert process.communicate()[1].endswith("  stretto resume r\n") and process.returncode == status
    stretto.write("released", "")
    assert stretto("resume", "r").out == "HI\n" and stretto.calls.count("a:hi") == 1


def test_after_a_kill_the_same_command_asks_about_the_step_that_was_cut_off(stretto):
    command = "run", stretto.flow(HANGS + "main = agent('a') >> until_released"), "hi", "--run-id", "r"
    process = stretto.spawn(*command)
    stretto.wait_for_calls(2)
    process.kill()
    process.wait()
    [question] = stretto(*command, "--json").json["pending"]
    assert question["kind"] == "outcome_unknown"
    assert stretto("resume", "r", "--answer", f"{question['id']}=sent").out == "sent\n" and len(stretto.calls) == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_batch_repeats_no_finished_call_and_keeps_to_its_budget(stretto, number):
    stretto.write("r.csv", "input\n" + "".join(f"{n}\n" for n in range(10)))
    command = "batch", stretto.flow(SLOW_MODEL + "main = agent('a') >> slow"), "r.csv", "-j", "4", "--json"
    process = stretto.spawn(*command, "--max-calls", "20")
    stretto.wait_for_calls(8)
    assert "in progress elsewhere" in stretto(*command).err
    process.send_signal(number)
    process.communicate()
    stretto.write("released", "")
    assert stretto(*command).status == 1 and len(stretto.calls) == 20
    ran = stretto(*command, "--max-calls", "24")
    assert [line["output"] for line in ran.lines] == [str(n) for n in range(10)]
    assert sum(call.startswith("a:") for call in stretto.calls) == 10


def test_the_input_can_be_piped(stretto):
    process = stretto.spawn("run", stretto.flow("main = agent('a')"), "-", stdin=subprocess.PIPE)
    assert process.communicate("hi\n")[0] == "HI\n"


class Screen:
    def __init__(self, stretto, *arguments):
        self._ours, theirs = os.openpty()
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "24"}
        self.process = stretto.spawn(*arguments, stdin=theirs, stderr=theirs, env=environment)
        self._theirs, self._unread = theirs, b""

    def until(self, expected):
        """What has appeared since the last time, up to the expected text and without escape sequences."""
        while True:
            self._unread = re.sub(rb"\x1b\[[0-9;?]*[A-Za-z]", b"", self._unread)
            before, found, after = self._unread.partition(expected.encode())
            if found:
                self._unread = after
                return (before + found).decode()
            assert select.select([self._ours], [], [], 60)[0], before
            self._unread += os.read(self._ours, 65536)

    def answer(self, prompt, typed):
        self.until(prompt)
        self.type(typed)

    def type(self, text):
        os.write(self._ours, f"{text}\n".encode())

    def type_ahead(self, text):
        self.type(text)
        assert select.select([self._theirs], [], [], 30)[0], "the line never reached the terminal's queue"

    def finish(self, last="Run r\r\n"):
        self.until(last)
        answer = self.process.communicate()[0]
        os.close(self._ours)
        os.close(self._theirs)
        return answer, self.process.returncode


def screen(stretto, source):
    return Screen(stretto, "run", stretto.flow(source), "hi", "--run-id", "r")


def test_a_terminal_asks_until_it_gets_an_answer_that_fits(stretto):
    terminal = screen(stretto, "main = Approval() >> Ask('How many?', output=int)")
    terminal.answer("[l]ater: ", "")
    terminal.answer("[l]ater: ", "e")
    terminal.answer("later): ", "edited")
    assert "│ edited" in terminal.until("later): ")
    terminal.type("many")
    terminal.answer("later): ", "3")
    assert terminal.finish() == ("3\n", 0)
    assert "answered by" in stretto("show", "r").out


def test_what_was_typed_before_a_question_does_not_answer_it(stretto):
    terminal = screen(stretto, HANGS + "main = until_released >> Approval()")
    stretto.wait_for_calls(1)
    terminal.type_ahead("yes")
    stretto.write("released", "")
    terminal.answer("[l]ater: ", "later")
    assert terminal.finish() == ("", 3)


def test_ctrl_c_at_a_question_leaves_it_open(stretto):
    terminal = screen(stretto, "main = Approval()")
    terminal.until("[l]ater: ")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == ("", 130)
    assert stretto("resume", "r").status == 3


def test_the_tree_of_thousands_of_steps_fits_the_screen_and_shows_markup_as_text(stretto):
    each = "Each(step(str, name='[red]x[/]', idempotent=True))"
    terminal = screen(stretto, f"main = step(lambda _: list(range(3000))) >> {each} >> len >> Approval()")
    terminal.answer("[l]ater: ", "y")
    last = terminal.until("Done in").rpartition("✓ f ")[2]
    assert "3,000 steps: 3,000 completed" in last and "[red]x[|]" in last and last.count("\n") < 24


@pytest.mark.parametrize("now", ["Old.", "New."])
def test_the_tree_of_a_resumed_fan_out_counts_each_item_once(stretto, now):
    source = """
        from stretto import Node, Sequential
        wait = Node(Approval(), when="input == '599'")
        main = Each(Sequential([wait, agent('a', instructions={!r})]))
    """
    items = json.dumps([str(number) for number in range(600)])
    stretto("run", stretto.flow(source.format("Old.")), items, "--json-input", "--run-id", "r")
    stretto.flow(source.format(now))
    terminal = Screen(stretto, "resume", "r", *["--allow-changes"] * (now == "New."))
    terminal.answer("[l]ater: ", "y")
    assert "600 steps: 600 completed" in terminal.until("Done in").rpartition("✓ f ")[2]


def test_a_question_comes_after_the_runs_heading(stretto):
    terminal = Screen(stretto, "run", stretto.flow("main = agent('a')"), "hi", "--run-id", "r", "--confirm", "start")
    assert terminal.until("[l]ater: ").partition("Question")[0].count("Run r: ") == 1
    terminal.type("y")
    assert terminal.finish() == ("HI\n", 0)


@pytest.mark.parametrize("now", ["Old.", "New."])
def test_a_resumed_runs_tree_has_each_earlier_step_once(stretto, now):
    source = "main = agent('kept') >> agent('edited', instructions={!r}) >> Approval()"
    stretto("run", stretto.flow(source.format("Old.")), "hi", "--run-id", "r")
    stretto.flow(source.format(now))
    terminal = Screen(stretto, "resume", "r", *["--allow-changes"] * (now == "New."))
    terminal.answer("[l]ater: ", "y")
    last = terminal.until("Done in").rpartition("✓ f ")[2]
    assert re.findall(r"✓ (\w+)", last) == ["kept", "edited", "approval"]
    assert "done earlier" in last or now == "New."


def test_a_terminal_asks_for_trust_once(stretto):
    stretto.write("f.yaml", "flows: {main: {command: [echo, hello]}}")
    terminal = Screen(stretto, "run", "f.yaml", "hi", "--run-id", "r")
    terminal.answer("[y/N]: ", "y")
    assert terminal.finish()[1] == 0 and stretto("run", "f.yaml", "hi").status == 0


def test_the_sandbox_hides_a_folder_until_it_is_named_and_resume_remembers(stretto, tmp_path_factory):
    (tool := tmp_path_factory.mktemp("toolchain") / "tool").write_text("found")
    stretto.flow(f"""
        from stretto.workspace import TOOLS
        main = Approval() >> step(lambda _: {{"command": "cat {tool}"}}) >> TOOLS["shell"]
    """)
    for options, seen in [(["--sandbox"], False), (["--sandbox-read", tool.parent], True)]:
        ran = stretto(*stretto("run", "f.py", "hi", "--allow", "cat", *options).offered("--approve"))
        assert ran.status == 0 and ("found" in ran.out) == seen


def test_edit_opens_the_editor_on_a_terminal(stretto, monkeypatch):
    monkeypatch.setenv("EDITOR", """sh -c 'read line; echo "$line" > "$0"'""")
    terminal = screen(stretto, "main = Approval()")
    terminal.answer("[l]ater: ", "e\ntyped in the editor")
    assert terminal.finish() == ("typed in the editor\n", 0)


def test_a_terminal_offers_the_choices_of_a_cleanup(stretto):
    source = """
        @flow
        async def main(order):
            try:
                return await step(lambda _: os.stat("mended") and "shipped", name="ship", idempotent=True)(order)
            except Exception:
                await step(note)("refund")
                raise
    """
    stretto("run", stretto.flow(source), "hi", "--run-id", "r")
    stretto.write("mended", "")
    terminal = Screen(stretto, "resume", "r")
    terminal.answer("[r]estart, [c]ontinue, [f]ail, [l]ater: ", "c")
    assert terminal.finish() == ("shipped\n", 0)


def test_a_chat_asks_for_an_approval_in_place(stretto):
    source = """
        @tool(needs_approval=True)
        def mail() -> str:
            return "sent"

        def answer(request):
            return "It is sent." if request.messages[-1].role == "tool" else ToolCall("mail")

        main = Agent("mailer", model=FunctionModel(answer), tools=[mail])
    """
    terminal = Screen(stretto, "chat", stretto.flow(source), "--session", "s")
    terminal.answer("leaves.", "Write to them")
    terminal.answer("[l]ater: ", "y")
    assert terminal.process.stdout.readline() == "It is sent.\n"
    terminal.type("/exit")
    assert terminal.finish("--session=s\r\n") == ("", 0)


def test_a_command_on_a_python_file_does_not_wait_for_the_reader_of_flow_files(stretto, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    out, imports = stretto.spawn("run", stretto.flow('main = agent("a")'), "hi").communicate()
    assert out == "HI\n" and "stretto.definitions.targets" in imports
    assert "stretto.definitions.checking" not in imports
