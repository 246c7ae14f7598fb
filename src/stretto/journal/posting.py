"""Sending mail to a run, from any process: what `Runs.signal`, `answer` and `cancel` do."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.errors import BadInput, DefinitionError, LimitExceeded, RunBusy, RunError
from ..core.questions import Asking, Question
from ..core.values import Json, plain
from .history import History
from .info import RunInfo
from .running import blocking, checked_name, checked_run_id
from .stores.protocol import SharedStore, Store, brief_records
from .waiting import already_answered, check_open, does_not_fit

MAX_MAIL_BYTES = 1_000_000
_OVER = ("completed", "cancelled")  # a failed run can be cancelled, to say that nobody is to take it up again


def post_signal(store: Store, run_id: str, name: str, value: Any, signal_id: str | None) -> bool:
    """Send a signal, and say whether it is new."""
    checked_name(name, "a signal's name", BadInput)
    once = None
    if signal_id is not None:
        checked_name(str(signal_id), "a signal's id", BadInput)  # a webhook's id may well be a number
        once = f"signal:{name}:{signal_id}"
    shared = _shared(store)
    info = store.info(checked_run_id(run_id))
    if info and info.status == "completed":
        if once:
            return False  # senders who give an id retry until they hear that it was taken
        raise RunError(f"run {run_id} has completed, so nothing will read this signal", fix="Check the run's id.")
    return shared.post(run_id, "signal", name, _limited(plain(value)), once)


def post_answers(store: Store, info: RunInfo, answers: Mapping[str, Any]) -> None:
    """Send answers, once all that can be checked without the flow has been checked of each."""
    shared = _shared(store)
    history = History(brief_records(store, info.id))
    checked = {id: checked_answer(id, given, history, info) for id, given in answers.items()}
    for id, answer in checked.items():
        if not shared.post(info.id, "answer", id, answer, answer_round(id, history)):
            first = next(mail for mail in reversed(shared.mail(info.id)) if mail.kind == "answer" and mail.name == id)
            raise already_answered(id, info.id, first.value)


def answer_round(id: str, history: History) -> str:
    """What only one answer to a question may be sent under. It changes when the question needs another answer."""
    return f"answer:{id}:{history.answer_rounds[id]}"


def checked_answer(id: str, given: Any, history: History, info: RunInfo) -> Json:
    """An answer's JSON, from a history that was not read lean. Raises `AnswerRefused`."""
    check_open(id, history, info, time.time())
    key = history.question_keys[id]
    shown = dict(history.begins[key].value)
    question = Question(id, **{"path": history.path_of(key), **shown})
    asking = Asking(question.kind, question.text, partial(_matching, question.schema))
    try:
        return _limited(asking.read(given).to_json())
    except ValueError as error:
        raise does_not_fit(question, error) from None


def _matching(schema: Json, value: Any) -> Json:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    data = plain(value)
    if schema:
        for error in Draft202012Validator(schema, registry=Registry()).iter_errors(data):
            raise ValueError(error.message)
    return data


def post_cancel(store: Store, info: RunInfo) -> None:
    """Have a run's owner cancel it, or do so here if it has none."""
    if info.status in _OVER:
        return
    _shared(store).post(info.id, "cancel", "", None)

    async def cancel_if_unowned() -> None:
        try:
            log = await store.open(info.id, lean=True)
        except RunBusy:
            return
        try:
            if log.info and log.info.status not in _OVER:
                log.describe(cancelled(log.info))
        finally:
            await log.close()

    blocking(cancel_if_unowned, inside_runs=True)


def cancelled(info: RunInfo) -> RunInfo:
    """The summary of a run that was cancelled while nothing was running it."""
    return replace(info, status="cancelled", pending=(), waits=(), wake_at=None, updated=time.time())


def _shared(store: Store) -> SharedStore:
    if not isinstance(store, SharedStore):
        problem = f"{type(store).__name__} cannot pass an answer, a signal or a cancellation on to a run"
        fix = "Use a built-in store, or subclass stretto.stores.SharedStore. An answer can also go to resume(answers=)."
        raise DefinitionError(problem, fix=fix)
    return store


def _limited(data: Json) -> Json:
    size = len(json.dumps(data))
    if size > MAX_MAIL_BYTES:
        message = f"this has {size:,} bytes, and a signal or an answer may have {MAX_MAIL_BYTES:,}"
        raise LimitExceeded(message, fix="Keep large data in a file or a database, and send its name.")
    return data
