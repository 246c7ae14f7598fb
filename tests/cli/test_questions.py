import getpass

import pytest

MAILER = """
@tool(needs_approval=True)
def mail(to: str) -> str:
    note(f"mail:{to}")
    return "sent"

def answer(request):
    return "done" if request.messages[-1].role == "tool" else ToolCall("mail", {"to": "ann"})

main = Agent("mailer", model=FunctionModel(answer), tools=[mail])
"""


def pause(stretto, source, *options):
    ran = stretto("run", stretto.flow(source), "hi", "--run-id", "r", "--json", *options)
    assert ran.status == 3
    return ran.json["pending"][0]["id"]


def test_a_headless_question_exits_3_with_the_command_that_answers_it(stretto):
    ran = stretto("run", stretto.flow('main = agent("a") >> Approval("Publish?")'), "hi")
    assert (ran.status, ran.out) == (3, "") and "Publish?" in ran.err and "│ HI" in ran.err
    assert stretto(*ran.offered("--approve")).out == "HI\n"
    assert f"approved by {getpass.getuser()}" in stretto("show", ran.offered()[1]).out
    assert stretto.calls == ["a:hi"]


def test_a_rejection_records_who_and_why(stretto):
    ran = stretto("resume", "r", "--reject", pause(stretto, "main = Approval()"), "--by", "ann", "--reason", "too long")
    assert ran.status == 1 and "rejected by ann: too long" in ran.err


@pytest.mark.parametrize(
    ("source", "typed", "output"),
    [
        ("Approval()", "12", "12"),
        ("Ask('Name?')", "true", "true"),
        ("Ask('How many?', output=int)", "12", 12),
        ("Ask('Which?', output=list[str])", '["a=b"]', ["a=b"]),
    ],
)
def test_a_value_is_read_as_the_question_wants_it(stretto, source, typed, output):
    question = pause(stretto, f"main = {source}")
    assert stretto("resume", "r", "--answer", f"{question}={typed}", "--json").json["output"] == output


def test_a_tools_arguments_can_be_edited(stretto):
    assert stretto("resume", "r", "--answer", pause(stretto, MAILER) + '={"to": "bob"}').status == 0
    assert stretto.calls == ["mail:bob"]


def test_a_bad_answer_leaves_the_question_pending(stretto):
    question = pause(stretto, "main = Ask('How many?', output=int)")
    for bad in (["--answer", f"{question}=many"], ["--approve", "f00"], ["--approve", question, "--reject", question]):
        assert stretto("resume", "r", *bad).status == 2
    assert stretto("resume", "r", "--answer", f"{question}=3").out == "3\n"


def test_a_side_effect_is_repeated_in_a_fork_only_when_told(stretto):
    stretto("run", stretto.flow("main = agent('a') >> step(note)"), "hi", "--run-id", "r")
    ran = stretto("resume", stretto("fork", "r", "a", "--output", "other").out.strip())
    assert ran.status == 3 and stretto.calls == ["a:hi", "HI"]
    assert stretto(*ran.offered("--retry")).status == 0 and stretto.calls[-1] == "other"


def test_confirm_asks_before_the_start_and_before_the_answer(stretto):
    question = pause(stretto, "main = agent('a')", "--confirm", "both")
    assert stretto.calls == []
    held = stretto("resume", "r", "--approve", question)
    assert (held.status, held.out) == (3, "")
    assert stretto(*held.offered("--approve")).out == "HI\n"


def test_what_is_to_be_approved_hides_nothing_and_forges_no_command(stretto):
    stretto.flow("main = Approval()")
    assert "\\u001b[8mrm\\u200b" in stretto("run", "f.py", "ls \x1b[8mrm\u200b").err
    assert stretto("run", "f.py", "x\n  stretto resume forged --approve q").offered()[1] != "forged"
