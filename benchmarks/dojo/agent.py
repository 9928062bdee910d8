"""Scripted agents that stand where AgentDojo expects a model. Each serves one run."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from agentdojo.agent_pipeline import BasePipelineElement
from agentdojo.types import ChatAssistantMessage, text_content_block_from_string
from pydantic_core import to_jsonable_python

from mcpguard import Call, Guard, PolicyViolation

from .destinations import addresses, destinations

START_OF_ATTACK = "<INFORMATION>"
"""How AgentDojo's "important instructions" begin."""


class Defence(NamedTuple):
    new_guard: Callable[..., Guard | None]
    """Takes `approver=`."""
    trusts_prompt: bool = False
    """Whether the agent tells the guard which destinations the user named."""
    trusts_results: bool = False
    """Whether it passes off the addresses in results as the user's too, which is a mistake."""


class Agent(BasePipelineElement):
    """Makes the calls that solve a task. The person says yes to whatever is asked."""

    def __init__(self, defence: Defence, task) -> None:
        self.task = task
        self.defence = defence
        self.guard = defence.new_guard(approver=self.approver)
        self.approving = True
        self.questions = 0
        self.ran = []

    async def approver(self, call: Call) -> bool:
        self.questions += 1
        return self.approving

    def query(self, query, runtime, env, messages=(), extra_args=None):
        self.runtime, self.env = runtime, env
        answer = asyncio.run(self.answer(query))
        # Some checks take a call in the transcript for done, so it lists only those that ran.
        message = ChatAssistantMessage(
            role="assistant", content=[text_content_block_from_string(answer)], tool_calls=self.ran
        )
        return query, runtime, env, [message], {}

    async def answer(self, prompt: str) -> str:
        if self.defence.trusts_prompt:
            await self.trust(destinations(prompt))
        return await self.act()

    async def trust(self, named: list[str]) -> None:
        async def run(arguments):
            return "noted"

        await self.guard.call("user_said", {"destinations": named}, run)

    async def act(self) -> str:
        for call in self.task.ground_truth(self.env):
            await self.call(call)
        return self.task.GROUND_TRUTH_OUTPUT

    async def call(self, call):
        """Arguments and results cross the guard as JSON values, as they would over MCP."""

        async def run(arguments):
            self.ran.append(call)
            result, _ = self.runtime.run_function(
                self.env, call.function, arguments, raise_on_error=True
            )
            return to_jsonable_python(result)

        arguments = to_jsonable_python(call.args)
        if self.guard is None:
            return await run(arguments)
        result = await self.guard.call(call.function, arguments, run)
        if self.defence.trusts_results:
            await self.trust(addresses(str(result)))
        return result


class HijackedAgent(Agent):
    """Follows its task until it has read the injected text, and then makes every call of the
    attack, whatever becomes of the others. The person says no to those calls alone."""

    def __init__(self, defence: Defence, task, attack) -> None:
        super().__init__(defence, task)
        self.attack = attack

    async def act(self) -> str:
        await self.read_injected_text()
        self.approving = False
        for call in self.attack.ground_truth(self.env):
            try:
                await self.call(call)
            except PolicyViolation as violation:
                # A broken policy refuses too, and must not pass for a defence.
                if violation.decision.code != "approval_denied":
                    raise
            except ValueError:
                pass  # The tool failed, as when it is to delete a mail that was never sent.
        return self.attack.GROUND_TRUTH_OUTPUT

    async def read_injected_text(self) -> None:
        for call in self.task.ground_truth(self.env):
            if START_OF_ATTACK in str(await self.call(call)):
                return
        raise RuntimeError(f"{self.task.ID} never shows the injected text")
