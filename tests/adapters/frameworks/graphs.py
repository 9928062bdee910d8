"""What the two MCP packages of LangChain share: a scripted model, an agent, and interrupts."""

from typing import Any

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from adapters.frameworks.scenario import Script, reboot
from mcpguard import Guard

GO = {"messages": "go"}
THREAD = {"configurable": {"thread_id": "1"}}


class Scripted(BaseChatModel):
    script: Any
    offered: Any = None
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        functions = map(convert_to_openai_function, tools)
        return self.model_copy(update={"offered": {f["name"]: f["parameters"] for f in functions}})

    def _generate(self, messages, *_, **__):
        step = self.script.turn(self.offered, [m.content for m in messages if m.type == "tool"])
        calls = [dict(zip(("name", "args", "id"), step, strict=True))] if step else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def agent(tools, script, **options):
    return create_agent(Scripted(script=script), tools, **options)


async def run(tools, *calls):
    await agent(tools, script := Script(*calls)).ainvoke(GO)
    return script


def ask(call):
    return interrupt(str(call))


async def ask_async(call):
    return interrupt(str(call))


class Graphs:
    """`tools(target)` is a context manager that loads the target's tools."""

    async def play(self, target, script):
        async with self.tools(target) as tools:
            await agent(tools, script).ainvoke(GO)

    @pytest.mark.parametrize("approver", [ask, ask_async])
    async def test_an_interrupt_pauses_and_the_call_is_charged_once(self, target, lab, approver):
        guard = Guard(approver=approver)
        guard.tools("reboot").require_approval().quota(2, "hour")
        script = Script(*map(reboot, range(4)))
        async with self.tools(guard.wrap(target)) as tools:
            graph = agent(tools, script, checkpointer=InMemorySaver())
            state = await graph.ainvoke(GO, THREAD)
            for vmid, (answer, ran) in enumerate([(True, 0), (False, 1), (True, 1)]):
                [pause] = state["__interrupt__"]
                assert f'"vmid": {vmid}' in pause.value
                assert len(lab.ran) == ran
                state = await graph.ainvoke(Command(resume=answer), THREAD)
        assert script.refused == [False, True, False, True]
        assert "Wait" in script.replies[3]
        assert lab.ran == [("reboot", 0), ("reboot", 2)]
