"""Refunds, slots and limits against a naive model, over random policies and overlapping calls."""

import asyncio
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from calls import Broken, code_of
from engine import naive
from mcpguard import Guard
from support import Clock

one_of = st.sampled_from
TOOLS = ["a", "b"]
TARGETS = [*TOOLS, "*", None]
limits = st.tuples(one_of(TARGETS), one_of([(2, 5), (3, 20)]), one_of([None, "c"]), st.booleans())
caps = st.tuples(one_of(TARGETS), one_of([1, 2, 3]))
moves = st.one_of(
    st.tuples(st.just("start"), one_of(TOOLS)),
    st.tuples(st.just("start"), one_of(TOOLS)),
    st.tuples(one_of(["ok", "failed", "failed", "cancelled"]), st.integers(0, 3)),
    st.tuples(st.just("pause"), one_of([1, 4])),
)


def applying(rules, tool):
    return [rule for rule in rules if rule[0] in (tool, "*", None)]


def modelled(limits, caps, moves):
    def count_of(limit, tool):
        target, terms, counter, _ = limit
        return counter or (target and tool), terms

    def refunds(count):
        on_it = [rule for t in TOOLS for rule in applying(limits, t) if count_of(rule, t) == count]
        return all(refund for *_, refund in on_it)

    now, spent, running, codes = Fraction(0), {}, [], []
    for move, what in moves:
        if move == "pause":
            now += what
        elif move == "start":
            counts = {count_of(limit, what) for limit in applying(limits, what)}
            slots = {(target and what, most) for target, most in applying(caps, what)}
            waits = [naive.wait("quota", *c[1], c[1][0], spent.get(c, []), now, 1) for c in counts]
            if any(waits):
                codes.append("rate_limited")
            elif any(sum(slot in held for *_, held in running) >= slot[1] for slot in slots):
                codes.append("too_many_in_flight")
            else:
                codes.append("started")
                running.append((now, counts, slots))
                for count in counts:
                    spent.setdefault(count, []).append((now, 1))
        elif running:
            then, counts, _ = running.pop(what % len(running))
            for count in counts:
                if move == "failed" and refunds(count):
                    spent[count].remove((then, 1))
    return codes


async def enforced(limits, caps, moves):
    guard = Guard(clock=(clock := Clock()))
    for target, terms, counter, refund in limits:
        tools = guard.tools(target) if target else guard.all_tools
        tools.quota(*terms, counter=counter, refund=refund)
    for target, most in caps:
        (guard.tools(target) if target else guard.all_tools).max_in_flight(most)

    async def start(tool):
        end = asyncio.Future()
        task = asyncio.create_task(code_of(guard, tool, lambda arguments: end))
        await asyncio.sleep(0)
        if task.done():
            return task.result()
        running.append((task, end))
        return "started"

    running, codes = [], []
    for move, what in moves:
        if move == "pause":
            clock.advance(what)
        elif move == "start":
            codes.append(await start(what))
        elif running:
            task, end = running.pop(what % len(running))
            if move == "cancelled":
                task.cancel()
            elif move == "failed":
                end.set_exception(Broken())
            else:
                end.set_result("done")
            await asyncio.wait([task])
    return codes


@settings(max_examples=300)
@given(st.lists(limits, max_size=3), st.lists(caps, max_size=2), st.lists(moves, min_size=20))
def test_calls_that_overlap_agree_with_the_model(limits, caps, moves):
    assert asyncio.run(enforced(limits, caps, moves)) == modelled(limits, caps, moves)
