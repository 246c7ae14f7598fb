from .cli_agent import CLIAgent as CLIAgent
from .langgraph import LangGraph as LangGraph
from .mcp.tools import MCPFailed as MCPFailed, MCPServer as MCPServer
from .openai_agents import OpenAIAgent as OpenAIAgent
from .pydantic_ai import PydanticAIAgent as PydanticAIAgent
from .pydantic_ai_model import PydanticAIModel as PydanticAIModel
