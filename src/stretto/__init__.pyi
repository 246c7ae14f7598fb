from .agents.agent import Agent as Agent, AgentResult as AgentResult
from .agents.handoff import Handoff as Handoff
from .agents.prompts import compose as compose
from .agents.tools import Tool as Tool, tool as tool
from .core.budget import Budget as Budget
from .core.concurrency import Call as Call, Group as Group, gather as gather
from .core.effects import (
    blame as blame,
    draft as draft,
    emit as emit,
    now as now,
    random as random,
    sleep as sleep,
    warn as warn,
)
from .core.errors import (
    AnswerRefused as AnswerRefused,
    AuthFailed as AuthFailed,
    BadInput as BadInput,
    Blocked as Blocked,
    BudgetExceeded as BudgetExceeded,
    ContextOverflow as ContextOverflow,
    DefinitionChanged as DefinitionChanged,
    DefinitionError as DefinitionError,
    Expired as Expired,
    FlowFailed as FlowFailed,
    FlowTimeout as FlowTimeout,
    InvalidOutput as InvalidOutput,
    LimitExceeded as LimitExceeded,
    ModelError as ModelError,
    ModelUnavailable as ModelUnavailable,
    NotFinished as NotFinished,
    NotRecordable as NotRecordable,
    RateLimited as RateLimited,
    Refused as Refused,
    Rejected as Rejected,
    ReplayMismatch as ReplayMismatch,
    RunBusy as RunBusy,
    RunCancelled as RunCancelled,
    RunError as RunError,
    RunNotFound as RunNotFound,
    SharedWrite as SharedWrite,
    Stalled as Stalled,
    StepFailed as StepFailed,
    StoreError as StoreError,
    StrettoError as StrettoError,
    TooFewSucceeded as TooFewSucceeded,
    Truncated as Truncated,
    UnknownModel as UnknownModel,
)
from .core.events import (
    Asked as Asked,
    Delta as Delta,
    Emitted as Emitted,
    Event as Event,
    Finished as Finished,
    Started as Started,
    Warned as Warned,
)
from .core.fingerprint import tuning as tuning
from .core.flow import Flow as Flow
from .core.functions import FlowLike as FlowLike, as_flow as as_flow, flow as flow, step as step
from .core.model import (
    File as File,
    Message as Message,
    Model as Model,
    Reply as Reply,
    Request as Request,
    ToolCall as ToolCall,
)
from .core.processes import CannotStart as CannotStart
from .core.questions import Answer as Answer, Question as Question
from .core.result import Result as Result
from .core.runtime import RunContext as RunContext
from .core.store import Store as Store
from .core.usage import Price as Price, Usage as Usage
from .definitions.team import Team as Team
from .journal.handle import Handle as Handle
from .journal.memory import MemoryStore as MemoryStore
from .journal.runs import Runs as Runs
from .journal.sqlite import SQLiteStore as SQLiteStore
from .patterns.approval import Approval as Approval, Ask as Ask
from .patterns.command import CheckFailed as CheckFailed, Command as Command
from .patterns.dag import Dag as Dag
from .patterns.debate import Debate as Debate
from .patterns.decisions import Verdict as Verdict
from .patterns.dossier import Dossier as Dossier
from .patterns.each import Each as Each
from .patterns.goal import (
    Goal as Goal,
    GoalNode as GoalNode,
    GoalResult as GoalResult,
    Relaxation as Relaxation,
    all_ready as all_ready,
    cost_efficient as cost_efficient,
    dependency_graph as dependency_graph,
    explain_goal as explain_goal,
    highest_impact as highest_impact,
    plan_goal as plan_goal,
    validate_goal as validate_goal,
)
from .patterns.guarded import Guarded as Guarded
from .patterns.loop import Loop as Loop, NotConverged as NotConverged
from .patterns.merging import (
    aggregate_tokens as aggregate_tokens,
    collect_outputs as collect_outputs,
    concat_results as concat_results,
    pick_best_result as pick_best_result,
)
from .patterns.monitor import Monitor as Monitor, NotTriggered as NotTriggered
from .patterns.node import Context as Context, Node as Node
from .patterns.orchestrate import Orchestrate as Orchestrate
from .patterns.parallel import Parallel as Parallel
from .patterns.race import Race as Race
from .patterns.reflect import Reflect as Reflect
from .patterns.reflection import with_reflection as with_reflection
from .patterns.relay import MaxTurnsExceeded as MaxTurnsExceeded, Relay as Relay
from .patterns.route import Route as Route
from .patterns.rules import (
    Rule as Rule,
    Rules as Rules,
    capability_route as capability_route,
    derived_constraint as derived_constraint,
    find_agents_by_capability as find_agents_by_capability,
    run_agent_requirement as run_agent_requirement,
    select_agent as select_agent,
    spawn_on_condition as spawn_on_condition,
    spawn_pool as spawn_pool,
)
from .patterns.search import Search as Search
from .patterns.sequential import Sequential as Sequential
from .patterns.state_machine import (
    NoTransition as NoTransition,
    State as State,
    StateMachine as StateMachine,
    StateMachineResult as StateMachineResult,
    Transition as Transition,
    Turn as Turn,
)
from .patterns.supervisor import Supervisor as Supervisor
from .patterns.vote import Tied as Tied, Vote as Vote
from .workspace.lessons import Lessons as Lessons
from .workspace.place import Workspace as Workspace
from .workspace.review import Review as Review
from .workspace.worktree import Worktree as Worktree
