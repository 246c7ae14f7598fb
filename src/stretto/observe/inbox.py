"""The questions that a store's runs are waiting on, and the runs that need someone."""

from __future__ import annotations

import asyncio
import getpass
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from ..core.errors import AnswerRefused
from ..core.questions import Answer, Question
from ..core.values import Json, as_text
from ..evaluate.inputs import json_or_text
from ..journal.history import History
from ..journal.info import RunInfo, RunStatus
from ..journal.mail import Mail
from ..journal.runs import Runs
from ..journal.stores.protocol import brief_records
from ..journal.waiting import check_open
from ..text.spelling import spelt_out
from .display import run_row, shown
from .listing import Search, texts_of
from .questions import background, choose, is_retry_or_fail
from .resuming import Resumer, mail_of
from .standings import Asked, Standing, need_of, standing_of, unanswered_standing

PAGE_SIZE = 50
_MAY_NEED_SOMEONE: tuple[RunStatus, ...] = ("paused", "running", "interrupted", "failed")


class Item(NamedTuple):
    """A question of a run or, without one, the run itself."""

    run: RunInfo
    question: Question | None

    @property
    def key(self) -> str:
        """The question's id, which may be empty, and then after a space the run's."""
        return f"{self.question.id if self.question else ''} {self.run.id}"

    def is_found_by(self, search: Search) -> bool:
        """Say whether the item holds all that a person typed."""
        asked = [self.question.text, self.question.path, as_text(self.question.value)] if self.question else []
        return search.finds([*texts_of(self.run), *asked])


class Inbox:
    """Lists what waits for a person, and sends their answers."""

    def __init__(self, runs: Runs, resumer: Resumer) -> None:
        self._runs = runs
        self._resumer = resumer
        self._asked_at = lru_cache(maxsize=4 * PAGE_SIZE)(lambda run_id, _: Asked(brief_records(runs.store, run_id)))

    def items(self) -> list[Item]:
        """Return all that waits for a person, the newest run first."""
        # By id, since a run may change its status between two of these readings.
        runs = {run.id: run for status in _MAY_NEED_SOMEONE for run in self._runs.list(status=status)}
        items = []
        for run in sorted(runs.values(), key=lambda run: run.created, reverse=True):
            if run.status != "failed":
                items += [Item(run, question) for question in run.pending]
            if need_of(run):
                items.append(Item(run, None))
        return items

    def contents(self, *, search: str = "", run_id: str = "", page: int = 1, watched: Sequence[str] = ()) -> Json:
        """Return one page of the items that were asked for, with their standings and those of the `watched` keys."""
        items = self.items()
        runs = {item.run.id: item.run for item in items}
        if run_id:
            items = [item for item in items if item.run.id == run_id]
        if search:
            wanted = Search(search)
            items = [item for item in items if item.is_found_by(wanted)]
        pages = max(1, math.ceil(len(items) / PAGE_SIZE))
        page = min(max(page, 1), pages)
        listed = items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        questions = sum(item.question is not None for item in items)
        return {
            "user": _user(),
            "counts": {"questions": questions, "runs": len(items) - questions},
            "page": page,
            "pages": pages,
            "items": [_card(item) for item in listed],
            "standings": self._standings([*(item.key for item in listed), *watched], runs),
        }

    def _standings(self, keys: Sequence[str], known: dict[str, RunInfo]) -> dict[str, Json]:
        # Each run is read at most once, however many of its questions are on the page.
        info = cache(lambda run_id: known.get(run_id) or self._runs.store.info(run_id))
        mail = cache(lambda run_id: mail_of(self._runs, run_id))
        asked = cache(lambda run_id: self._asked(known.get(run_id) or self._runs.info(run_id)))
        standings: dict[str, Json] = {}
        for key in dict.fromkeys(keys):
            id, _, run_id = key.partition(" ")
            run = info(run_id)
            if run is None:
                standings[key] = {"state": "gone"}
            elif id:
                last_answer = _last_answer(mail(run_id), id)
                standing = None if last_answer else unanswered_standing(run, id)
                standings[key] = self._described(run, standing or standing_of(run, id, asked(run_id), last_answer))
            else:
                standings[key] = self._described(run, Standing("gone")) | ({"state": "needed"} if need_of(run) else {})
        return standings

    def _asked(self, run: RunInfo) -> Asked:
        if run.status == "running":
            return Asked(brief_records(self._runs.store, run.id))
        return self._asked_at(run.id, (run.status, run.updated))

    def _described(self, run: RunInfo, standing: Standing) -> dict[str, Json]:
        return {
            **vars(standing),
            "run": {**run_row(run), "budget": run.budget, "actions": self._resumer.actions(run)},
            "obstacle": self._obstacle(run),
            "is_unattended": standing.state == "sent" and self._resumer.is_unattended(run),
            "problem": self._resumer.problems.get(run.id, ""),
        }

    def _obstacle(self, run: RunInfo) -> str:
        """Say why nothing would act on an answer to this run, if nothing would."""
        return "" if run.status == "running" or run.served_as else self._resumer.obstacle(run)

    async def answer(self, run_id: str, id: str, answer: Answer) -> None:
        """Send an answer, and have its run continue. Raises if it is refused; its standing says when it is taken."""
        run, question = await asyncio.to_thread(self._open_question, run_id, id)
        obstacle = self._obstacle(run)
        if obstacle:
            raise AnswerRefused(obstacle)
        answers = {id: _parsed(question, answer)}
        await self._resumer.send(run, lambda: self._runs.answer(run_id, answers))

    def _open_question(self, run_id: str, id: str) -> tuple[RunInfo, Question]:
        run = self._runs.info(run_id)
        for question in run.pending:
            if question.id == id:
                return run, question
        check_open(id, History(self._runs.records(run_id)), run, run.updated)  # it says who has answered
        raise AnswerRefused("this question is no longer waiting for an answer")


def _last_answer(mail: Sequence[Mail], id: str) -> Mail | None:
    return next((sent for sent in reversed(mail) if sent.kind == "answer" and sent.name == id), None)


def _card(item: Item) -> dict[str, Json]:
    run, question = item
    card = {"key": item.key, "run": {**run_row(run), "error": run.error}}
    if question is None:
        return {**card, "need": need_of(run)}
    return {
        **card,
        "question": {
            **vars(question),
            "text": spelt_out(question.text),
            "value": shown(question.value),
            "schema": question.schema or {},
            "takes_text": question.takes_text,
            "choices": list(question.choices),
            "background": background(question),
        },
    }


def _parsed(question: Question, answer: Answer) -> Answer:
    """Return an answer with the text that the person typed read as the question wants it."""
    if not answer.edited or question.takes_text:
        return answer
    if is_retry_or_fail(question):  # the value is a result, of a type that only the flow knows
        return replace(answer, value=json_or_text(answer.value))
    if answer.approved and answer.value in question.choices:
        return choose(question, answer.value, answer.by, answer.reason)
    try:
        return replace(answer, value=json.loads(answer.value))
    except (ValueError, RecursionError) as error:
        raise AnswerRefused(f"the value is not JSON ({error})", fix="Correct it and send it again.") from None


def _user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return ""
