"""What a caller can do to runs and sessions. Every check of ownership and rights is here."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..core.errors import AnswerRefused, RunBusy, RunError, StrettoError, suggest
from ..core.flow import AnyFlow
from ..core.model import Message
from ..core.questions import Answer, Asking, Question
from ..core.result import Result
from ..core.values import Json, digest
from ..journal.handle import Runner
from ..journal.info import ENDED, RunInfo, RunStatus
from ..journal.read_only import ReadOnlyLog
from ..journal.reading import read_result, recorded_result
from ..journal.running import new_run_id
from ..journal.runs import Runs
from ..journal.stores.protocol import brief_records
from ..journal.waiting import does_not_fit
from ..sessions.listing import Sessions
from ..sessions.session import Session
from .attempts import LiveAttempt
from .following import summary_of
from .refusals import Refusal, no_such_run
from .users import OWNER, TOKEN_HOLDER, User, own_id
from .worker import GIVE_UP_AT, Job, Work, Worker

REQUEST = "stretto.request"
"""The key in a run's metadata for a digest of what was asked for, by which a repeated request is known."""
PATIENCE = 2.0
"""Seconds that a request waits for a run or session which another request is just beginning or ending."""


class Accepted(NamedTuple):
    """A run that is durably stored, with its attempt if this request began one."""

    run_id: str
    attempt: LiveAttempt | None


class Operations:
    """Each method acts for one user, and raises `Refusal` or a `StrettoError` if it cannot."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._store = worker.store
        self._runs = Runs(worker.store)

    def flow(self, name: str) -> AnyFlow:
        """Return the flow that is served under a name."""
        if name not in self.worker.flows:
            raise Refusal(404, "there is no such flow", suggest(name[:100], self.worker.flows))
        return self.worker.flows[name]

    # Beginning

    async def start_run(self, user: User, name: str, input: Json, chosen_id: str | None) -> Accepted:
        """Start a run. The same request with the same id starts nothing more."""
        flow = self.flow(name)
        run_id = own_id(user, chosen_id) if chosen_id else new_run_id()
        metadata = _metadata(user, [name, input])

        async def work(runner: Runner) -> None:
            await runner(flow, input, run_id, {"metadata": metadata})

        if chosen_id is None:
            return Accepted(run_id, await self.worker.begin(_job(run_id, name, user, _never), work))
        return await self._begin_once(run_id, name, user, metadata, work, _never)

    async def send(self, user: User, name: str, chosen_id: str, text: str, message_id: str | None) -> Accepted:
        """Begin a turn. The same message with the same id adds nothing, but tries its turn again if that failed."""
        session = self._session(user, name, chosen_id)
        message_id = message_id or new_run_id()
        run_id = session.run_id_for(message_id)
        metadata = _metadata(user, [name, text])

        async def work(runner: Runner) -> None:
            last = await self.last_turn(user, name, chosen_id)
            if last and last.id != run_id and last.status not in ENDED:
                fix = "Send the message when that turn has ended, or cancel its run."
                raise Refusal(409, f"the last turn, run {last.id}, is still {last.status}", fix, RunBusy.code)
            owned = Session(session.flow, session.id, store=self._store, metadata=_owner(user), runner=runner)
            await owned.send(text, message_id=message_id, metadata=metadata)

        return await self._begin_once(run_id, name, user, metadata, work, _may_be_tried_again)

    async def _begin_once(
        self,
        run_id: str,
        name: str,
        user: User,
        metadata: Mapping[str, Json],
        work: Work,
        goes_on: Callable[[RunInfo], bool],
    ) -> Accepted:
        give_up_at = time.monotonic() + PATIENCE
        while True:
            known = await asyncio.to_thread(self._store.info, run_id)
            if known and any(known.metadata.get(key) != metadata.get(key) for key in (OWNER, REQUEST)):
                raise RunError("this id has been used for another request", fix="Give each an id of its own.")
            if known and not goes_on(known):
                return Accepted(run_id, None)
            try:
                return Accepted(run_id, await self.worker.begin(_job(run_id, name, user, goes_on), work))
            except RunBusy:
                if time.monotonic() > give_up_at:
                    raise
                await asyncio.sleep(0.05)

    # Reading

    async def find(self, user: User, run_id: str) -> RunInfo:
        """Return the run with this id, or the one for which this user chose it."""
        for stored_id in dict.fromkeys([run_id, own_id(user, run_id)]):
            is_possible = len(stored_id) <= 200 and stored_id.isprintable()
            info = await summary_of(self.worker, stored_id) if is_possible else None
            if info and info.served_as in self.worker.flows and user.reaches(info):
                return info
        raise no_such_run()

    async def result(self, user: User, info: RunInfo) -> Result[Any]:
        """Return how a run stands."""
        records = await asyncio.to_thread(brief_records, self._store, info.id)
        result = recorded_result(info, records)
        has_stopped_short = info.status == "failed" or (info.status == "paused" and info.pending)
        if has_stopped_short and user.may_inspect:  # only the flow's own code knows which draft is the best
            with suppress(StrettoError):
                flow = self.flow(info.served_as)
                whole_records = partial(self._store.records, info.id)
                replayed, _ = await read_result(flow, ..., ReadOnlyLog(info, records), {}, whole_records)
                result.best = replayed.best
        return result

    async def runs(self, user: User, status: RunStatus | None, limit: int) -> list[RunInfo]:
        """Return the newest runs that this user reaches."""
        metadata = None if user.all_runs else _owner(user)
        found = await asyncio.to_thread(self._store.runs, status=status, metadata=metadata, limit=limit)
        return [info for info in found if info.served_as in self.worker.flows]

    async def messages(self, user: User, name: str, chosen_id: str) -> list[Message]:
        """Return a session's history. Tool calls and their results are only for those who may inspect."""
        messages = await asyncio.to_thread(self._session(user, name, chosen_id).messages)
        if user.may_inspect:
            return messages
        spoken = [message for message in messages if message.role in ("user", "assistant") and message.text]
        return [Message(message.role, message.text) for message in spoken]

    async def last_turn(self, user: User, name: str, chosen_id: str) -> RunInfo | None:
        """Return the run of a session's last turn, if there is one."""
        session = self._session(user, name, chosen_id)

        def run_id() -> str | None:
            turns = Sessions(self._store).turns(session.id, last=1) if session.store.session(session.id) else []
            return turns[0].run_id if turns else None

        found = await asyncio.to_thread(run_id)
        return await summary_of(self.worker, found) if found else None

    def _session(self, user: User, name: str, chosen_id: str) -> Session[Any]:
        return Session(self.flow(name), own_id(user, f"{name}:{chosen_id}"), store=self._store)

    # Mail

    async def answer(self, user: User, info: RunInfo, given: Mapping[str, Any]) -> None:
        """Answer questions in this user's name."""
        if not user.may_answer:
            raise _may_not("answer questions")
        pending = {question.id: question for question in info.pending}
        answers = {}
        for id, value in given.items():
            if id not in pending:
                problem = f"question {id:.80} is not pending: it is unknown, or was answered or withdrawn"
                raise AnswerRefused(problem, fix="The run's `pending` lists the open questions.")
            if not user.answers(pending[id].kind):
                raise _may_not(f'answer a question of the kind "{pending[id].kind}"')
            answers[id] = _signed(pending[id], value, user)
        await asyncio.to_thread(self._runs.answer, info.id, answers)
        self.worker.look_now()

    async def signal(self, user: User, info: RunInfo, name: str, value: Json, signal_id: str | None) -> None:
        """Send a signal."""
        if not user.may_signal:
            raise _may_not("send signals")
        await asyncio.to_thread(self._runs.signal, info.id, name, value, signal_id=signal_id)
        self.worker.look_now()

    async def cancel(self, info: RunInfo) -> None:
        """Cancel a run, which is a right of whoever reaches it."""
        await asyncio.to_thread(self._runs.cancel, info.id)


def _signed(question: Question, given: Any, user: User) -> Answer:
    """Only the token's holder may say in whose name they answer."""
    try:
        answer = Asking(question.kind, question.text, lambda value: value).read(given)
    except ValueError as error:
        unfit = does_not_fit(question, error)
        raise Refusal(422, unfit.message, unfit.fix, unfit.code) from None
    return answer if user is TOKEN_HOLDER else replace(answer, by=user.id)


def _may_not(what: str) -> Refusal:
    return Refusal(403, f"you may not {what}", "Leave it to somebody who has that right.")


def _owner(user: User) -> dict[str, Json]:
    return {} if user is TOKEN_HOLDER else {OWNER: user.id}


def _metadata(user: User, request: Json) -> dict[str, Json]:
    return {**_owner(user), REQUEST: digest(request)}


def _job(run_id: str, name: str, user: User, admits: Callable[[RunInfo], bool]) -> Job:
    return Job(run_id, name, _owner(user).get(OWNER), admits)


def _never(_: RunInfo) -> bool:
    return False


def _may_be_tried_again(turn: RunInfo) -> bool:
    return turn.status == "failed" and turn.deaths < GIVE_UP_AT
