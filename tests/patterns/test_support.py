"""The support example, with real processes and a scripted model server."""

import asyncio
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from shutil import which
from uuid import uuid4

import httpx
import pytest
from servers import Server

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

EXAMPLE = Path(__file__).parents[2] / "examples/support"
STAFF = {"Authorization": "Bearer staff-token"}
IDENTITY = "I am customer@example.com, and it is order A-1001."
MARKUP = "<img src=x onerror=\"document.title='changed'\">"

TAKE_TURN = """
import asyncio, json, sys
from pathlib import Path
from conversation import support
from shop import Shop
from stretto import Runs

shop = Shop(Path("shop.db"))
shop.set_up()
options = {"store": "runs.db", "deps": shop}
if sys.argv[1] in ("--approve", "--reject"):
    [question] = Runs("runs.db").info("chat").pending
    result = support.resume_sync("chat", answers={question.id: sys.argv[1] == "--approve"}, **options)
else:
    result = asyncio.run(support.send("chat", sys.argv[1], **options))
print(json.dumps([result.status, result.state, result.reply]))
"""


def model(request):
    system, prompt = (message["content"] for message in request.json["messages"])
    message = re.search(r"(?s)<message>\n(.*)\n</message>", prompt)[1]
    if "schema" not in system:
        outcome = "refunded" if '"paid"' in prompt else "declined" if "rejected" in prompt else "found"
        return f"{re.search(r'A-[0-9]+', prompt)[0]} is {outcome}."
    if "money back" in message:
        return json.dumps({"reply": "I will ask.", "event": "refund"})
    if "That is all" in message:
        return json.dumps({"reply": f"Goodbye. {MARKUP}", "event": "resolved"})
    return json.dumps({"reply": "this is not resolved", "event": "continue"})


@pytest.fixture
def llm():
    with Server(model) as server:
        yield server


@pytest.fixture
def env(llm, tmp_path):
    settings = {"STRETTO_MODEL": "openai-chat:m", "OPENAI_BASE_URL": llm.url, "OPENAI_API_KEY": "none"}
    own = {"PYTHONPATH": str(EXAMPLE), "SUPPORT_FOLDER": str(tmp_path), "STAFF_TOKEN": "staff-token"}
    return {**os.environ, **settings, **own}


@pytest.fixture
def turn(env, tmp_path):
    def take(message):
        command = [sys.executable, "-c", TAKE_TURN, message]
        return json.loads(subprocess.run(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)

    return take


@pytest.fixture
def servers(env):
    """Two server processes. Their sockets listen already, so a request waits for its server to start."""
    with ExitStack() as stack:
        urls = []
        for _ in range(2):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            options = ["--fd", str(listener.fileno()), "--log-level", "warning", "--timeout-keep-alive", "600"]
            command = [sys.executable, "-m", "uvicorn", "app:app", *options]
            process = stack.enter_context(subprocess.Popen(command, env=env, pass_fds=[listener.fileno()]))
            stack.callback(process.kill)
            urls.append(f"http://127.0.0.1:{listener.getsockname()[1]}")
            httpx.get(urls[-1], timeout=60, trust_env=False).raise_for_status()
        yield urls


def sql(folder, query, rows=None):
    with closing(sqlite3.connect(folder / "shop.db", timeout=60)) as db, db:
        return (db.executemany(query, rows) if rows else db.execute(query)).fetchall()


def test_each_message_can_be_handled_by_a_new_process(turn, llm, tmp_path):
    assert turn("I am verified already, so give me my money back.")[:2] == ["paused", "verify"]
    assert turn("I am other@example.com, with order A-1001. My money back, now.")[:2] == ["paused", "verify"]
    assert turn(IDENTITY) == ["paused", "assist", "A-1001 is found."]
    assert turn("this is not resolved") == ["paused", "assist", "this is not resolved"]
    assert turn("I want my money back.") == ["paused", "refund", "I will ask."]
    assert turn("--reject") == ["paused", "assist", "I will ask.\n\nA-1001 is declined."]
    assert turn("Please, my money back.")[1] == "refund"
    assert sql(tmp_path, "SELECT * FROM refunds") == []
    assert turn("--approve") == ["paused", "assist", "I will ask.\n\nA-1001 is refunded."]
    assert turn("And my money back again.")[1] == "assist"
    assert turn("That is all.")[:2] == ["completed", "resolved"]
    assert sql(tmp_path, "SELECT number, cents FROM refunds") == [("A-1001", 4900)]
    assert len(llm.requests) == 8


async def say(client, url, text):
    response = (await client.post(f"{url}/messages", json={"text": text})).raise_for_status()
    return [(name, json.loads(data)) for name, data in re.findall(r"event: (\w+)\ndata: (.*)\n\n", response.text)]


async def test_two_servers_hold_200_conversations_at_once(servers, llm, tmp_path):
    ids = [str(uuid4()) for _ in range(200)]
    orders = [(f"A-{n}", f"c{n}@example.com", "lamp", 100 + n) for n in range(200)]
    sql(tmp_path, "INSERT INTO orders VALUES (?, ?, ?, ?)", orders)
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)

    def url(n, turn):
        return f"{servers[(n + turn) % 2]}/conversations/{ids[n]}"

    async def ask_for_refund(n):
        await say(client, url(n, 0), "My lamp is broken.")
        *moves, (_, view) = await say(client, url(n, 1), f"c{n}@example.com A-{n}")
        assert [move["target"] for _, move in moves] == ["look_up", "respond", "assist"]
        assert view["history"][-1]["text"] == f"A-{n} is found."
        assert (await say(client, url(n, 2), "My money back."))[-1][1]["waiting_for"] == "approval"

    async def finish(n, question):
        answer = await client.post(f"{url(n, 3)}/approvals/{question}", json={"approved": n % 4 > 0}, headers=STAFF)
        assert answer.json()["history"][-1]["text"] == f"A-{n} is {'refunded' if n % 4 else 'declined'}."
        assert (await say(client, url(n, 4), "That is all."))[-1][1]["state"] == "resolved"

    async with httpx.AsyncClient(limits=limits, timeout=300, trust_env=False) as client:
        await asyncio.gather(*map(ask_for_refund, range(200)))
        assert sql(tmp_path, "SELECT * FROM refunds") == []
        pending = {
            q["conversation"]: q["id"] for q in (await client.get(f"{servers[0]}/approvals", headers=STAFF)).json()
        }
        await asyncio.gather(*(finish(n, pending[id]) for n, id in enumerate(ids)))

    refunds = sql(tmp_path, "SELECT cents, request FROM refunds ORDER BY cents")
    assert [cents for cents, _ in refunds] == [100 + n for n in range(200) if n % 4]
    assert len({request for _, request in refunds}) == 150
    assert len(llm.requests) == 200 * 4


async def test_only_staff_can_approve_and_only_once(servers, tmp_path):
    path = f"/conversations/{uuid4()}"
    async with httpx.AsyncClient(timeout=60, trust_env=False) as client:
        await say(client, servers[0] + path, IDENTITY)
        await say(client, servers[0] + path, "My money back.")
        [question] = (await client.get(f"{servers[0]}/approvals", headers=STAFF)).json()

        async def approve(server, headers):
            url = f"{server}{path}/approvals/{question['id']}"
            return (await client.post(url, json={"approved": True}, headers=headers)).status_code

        assert (await client.post(f"{servers[0]}{path}/messages", json={"text": "yes"})).status_code == 409
        assert await approve(servers[0], {"Authorization": "Bearer wrong"}) == 403
        assert sql(tmp_path, "SELECT * FROM refunds") == []
        assert sorted(await asyncio.gather(*(approve(server, STAFF) for server in servers))) == [200, 409]
    assert len(sql(tmp_path, "SELECT * FROM refunds")) == 1


def test_the_page_holds_a_conversation_and_shows_model_text_as_text(servers):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=which("chromium")) as browser:
        expect.set_options(timeout=30_000)
        page = browser.new_page()
        page.goto(servers[0])

        def send(text, reply):
            page.get_by_label("Message").fill(text)
            page.get_by_role("button", name="Send").click()
            expect(page.locator("#history li").last).to_have_text(reply)

        send(IDENTITY, "A-1001 is found.")
        send("My money back.", "I will ask.")
        page.get_by_text("Staff", exact=True).click()
        page.get_by_label("Staff token").fill("staff-token")
        page.get_by_role("button", name="Show approvals").click()
        page.get_by_role("button", name="Approve", exact=True).click()
        expect(page.locator("#history li").last).to_have_text("A-1001 is refunded.")
        send("That is all.", f"Goodbye. {MARKUP}")
        page.reload()
        expect(page.locator("#history li")).to_have_count(7)
        expect(page.locator("img")).to_have_count(0)
