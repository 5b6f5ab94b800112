"""A trial's side of its simulated user. The command plays that part, so the judge's key stays out of the daemon."""

from collections.abc import Callable
from typing import Any

import trio
from msgspec.structs import replace

from actors.execution.monitor import AgentMonitor, Ending
from actors.execution.progress import Progress
from protocol.records import MAX_PASSAGE_BYTES, Message, Run
from protocol.secrets.redaction import Redactor

NO_REPLY = "I have nothing to add. Use your own judgement."  # A tool must be answered, even past `max_replies`.


class User:
    def __init__(
        self,
        max_replies: int,
        progress: Progress,
        current: Callable[[], Run],
        monitor: AgentMonitor,
        redactor: Redactor,
    ) -> None:
        self._left = max_replies
        self._progress, self._current, self._monitor, self._redactor = progress, current, monitor, redactor
        self._exchange: list[Message] = []
        self._speaking = trio.Lock()

    async def reply_to(self, words: str) -> str | None:
        """None if the agent asked for nothing, if the replies are used up, or if the monitor was told why none came."""
        async with self._speaking:
            if not self._left or not words.strip():
                return None
            self._exchange.append(Message(text=self._redactor.text(words, MAX_PASSAGE_BYTES)))
            with self._monitor.waiting_for_user():
                answer = await self._progress(replace(self._current(), unanswered=tuple(self._exchange)))
            if answer.stop:
                self._monitor.lose_user(Ending("failed", f"the simulated user did not answer: {answer.stop}"))
            elif answer.reply:
                self._left -= 1
                self._exchange.append(Message(role="user", text=answer.reply))
            return answer.reply

    async def answer_tool(self, arguments: dict[str, Any]) -> str:
        """For the agent's own tool for asking questions."""
        trace, answer = self._monitor.trace, self._monitor.adapter.answer_questions

        async def ask(question: str) -> str:
            reply = await self.reply_to(question) or NO_REPLY
            trace.asked(question, reply)
            return reply

        assert answer
        return await answer(arguments, ask)
