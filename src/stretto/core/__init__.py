"""Everything that a pattern is built from. The built-in patterns import nothing else from the core."""

from .budget import Budget
from .callbacks import INLINE, call_with, is_async
from .concurrency import MAX_CONCURRENT, Call, Group, gather
from .effects import ask, blame, draft, emit, fixed, now, perform, random, receive, run_format, sleep, warn
from .errors import (
    AnswerRefused,
    BadInput,
    DefinitionError,
    Expired,
    FlowTimeout,
    InvalidOutput,
    LimitExceeded,
    RateLimited,
    Rejected,
    StrettoError,
    TooFewSucceeded,
    suggest,
)
from .flow import AnyFlow, Flow, In, Options, Out
from .folding import folding_of
from .functions import FlowFunction, FlowLike, FlowOf, Function, Keyed, Step, as_flow, by_name
from .model import CompositeModel, Model, Reply, Request
from .options import BadOption, Convert, NonNegative, Positive, Seconds, check_options, tuning
from .references import Reference
from .result import Result
from .runtime import Effect, RunContext
from .settings import CHECKING, CWD, MODEL, STREAM, Setting, checking, configure, setting
from .signature import Named
from .slots import AS_CHECK, AS_FLOW, AS_FLOWS, AS_TUPLE, BY_NAME, Holds, NamedSlots, Slot, Slots
from .structure import outline_of, structure_of
from .traits import CallCount, ComparesAnswers, CountsCalls, HasShape, Link, Shape, Traits, is_harmless, needs_no_trust
from .usage import Usage
from .values import Json, as_text, codec, plain, problems

__all__ = [
    "AS_CHECK",
    "AS_FLOW",
    "AS_FLOWS",
    "AS_TUPLE",
    "BY_NAME",
    "CHECKING",
    "CWD",
    "INLINE",
    "MAX_CONCURRENT",
    "MODEL",
    "STREAM",
    "AnswerRefused",
    "AnyFlow",
    "BadInput",
    "BadOption",
    "Budget",
    "Call",
    "CallCount",
    "ComparesAnswers",
    "CompositeModel",
    "Convert",
    "CountsCalls",
    "DefinitionError",
    "Effect",
    "Expired",
    "Flow",
    "FlowFunction",
    "FlowLike",
    "FlowOf",
    "FlowTimeout",
    "Function",
    "Group",
    "HasShape",
    "Holds",
    "In",
    "InvalidOutput",
    "Json",
    "Keyed",
    "LimitExceeded",
    "Link",
    "Model",
    "Named",
    "NamedSlots",
    "NonNegative",
    "Options",
    "Out",
    "Positive",
    "RateLimited",
    "Reference",
    "Rejected",
    "Reply",
    "Request",
    "Result",
    "RunContext",
    "Seconds",
    "Setting",
    "Shape",
    "Slot",
    "Slots",
    "Step",
    "StrettoError",
    "TooFewSucceeded",
    "Traits",
    "Usage",
    "as_flow",
    "as_text",
    "ask",
    "blame",
    "by_name",
    "call_with",
    "check_options",
    "checking",
    "codec",
    "configure",
    "draft",
    "emit",
    "fixed",
    "folding_of",
    "gather",
    "is_async",
    "is_harmless",
    "needs_no_trust",
    "now",
    "outline_of",
    "perform",
    "plain",
    "problems",
    "random",
    "receive",
    "run_format",
    "setting",
    "sleep",
    "structure_of",
    "suggest",
    "tuning",
    "warn",
]
