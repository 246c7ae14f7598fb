"""An MCP server on the official SDK, with tools that misbehave. With a port as its argument, it serves HTTP."""

import os
import subprocess
import sys
import time
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("tools", log_level="ERROR")
READ = ToolAnnotations(read_only_hint=True)


def note(pid):
    with Path(os.environ["PIDS"]).open("a") as pids:
        print(pid, file=pids)


@server.tool(annotations=READ)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(annotations=READ)
def look(name: str) -> str:
    return f"{os.environ.get(name)} in {Path.cwd().name}"


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
def crash() -> str:
    note(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def hang() -> str:
    note(os.getpid())
    time.sleep(600)


@server.tool(structured_output=False)
def huge() -> str:
    return "x" * 11_000_000


note(os.getpid())
if sys.argv[1:]:
    server.run("streamable-http", port=int(sys.argv[1]), json_response=sys.argv[2] == "json")
else:
    print("a banner that is not JSON", flush=True)
    server.run()
