"""A Chat Completions server on a free loopback port, cheap enough not to hold a client up. It prints its URL.

It answers a number with the next, "Write N" with a long document, and any other text with its checksum. Given tools,
it calls one a few times and then reports in JSON. It streams at a model's pace, one token a write.
"""

import asyncio
import json

import task

TOKENS_PER_SECOND = 50
HEAD = {"id": "chatcmpl-1", "created": 1700000000, "model": task.MODEL}
USAGE = {"prompt_tokens": 8, "completion_tokens": 1, "total_tokens": 9}


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def answer(request):
    text = text_of(request["messages"][-1])
    if not request.get("tools"):
        if text.startswith("Write "):
            return {"content": task.document(int(text.removeprefix("Write ")))}
        return {"content": str(int(text) + 1) if text.isdigit() else task.checksum(text)}
    steps = [int(text_of(message)) for message in request["messages"] if message["role"] == "tool"]
    if len(steps) == task.TOOL_TURNS:
        return {"content": json.dumps({"total": steps[-1], "steps": steps, "summary": "I added one each time."})}
    function = {"name": "add_one", "arguments": json.dumps({"number": int(text)})}
    return {"content": None, "tool_calls": [{"id": f"call_{len(steps)}", "type": "function", "function": function}]}


def reply(request, writer):
    message = {"role": "assistant", **answer(request)}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    body = {**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}
    data = json.dumps(body, ensure_ascii=False).encode()
    writer.write(
        b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(data), data)
    )


def chunk(data):
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data.encode())


def event(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return chunk(json.dumps({**HEAD, "object": "chat.completion.chunk", "choices": choices, **more}))


async def stream(request, writer):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    writer.write(head + event({"role": "assistant", "content": ""}))
    for token in task.tokens(int(text_of(request["messages"][-1]))):
        await asyncio.sleep(1 / TOKENS_PER_SECOND)
        writer.write(event({"content": token}))
    writer.write(event({}, "stop") + event(usage=USAGE) + chunk("[DONE]") + b"0\r\n\r\n")


async def connected(reader, writer):
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            size = int(head.partition(b"\r\ncontent-length:")[2].partition(b"\r")[0])
            request = json.loads(await reader.readexactly(size))
            if request.get("stream"):
                await stream(request, writer)
            else:
                reply(request, writer)
    except (asyncio.IncompleteReadError, ConnectionError):
        pass  # the client has gone
    finally:
        writer.close()


async def main():
    server = await asyncio.start_server(connected, "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
