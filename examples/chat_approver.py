"""Answers a guard's inbox from another program, as a chat bot would.

    python examples/chat_approver.py sqlite:///homelab.db

Here the chat is stdin and stdout. For a real one, replace `post` and `next_message`, and heed only
the people who may approve. Post requests as plain text, since a model wrote their arguments.
"""

import sys

import anyio

from mcpguard import Guard


async def post(text: str) -> None:
    print(text, flush=True)


async def next_message() -> str:
    return await anyio.to_thread.run_sync(sys.stdin.readline)


async def announce(guard: Guard) -> None:
    posted: set[str] = set()
    while True:
        try:
            pending = [each for each in await guard.approvals() if each.state == "pending"]
        except ConnectionError:
            await anyio.sleep(5)
            continue
        for request in pending:
            if request.id not in posted:
                await post(f"{request}\nReply 'yes {request.id}' or 'no {request.id} REASON'.")
        posted = {request.id for request in pending}
        await anyio.sleep(0.5)


async def obey(guard: Guard, message: str) -> None:
    try:
        match message.split(maxsplit=2):
            case ["yes", request_id]:
                await guard.answer(request_id, True)
            case ["no", request_id, *reason]:
                await guard.answer(request_id, False, reason=reason[0] if reason else None)
            case _:
                return
    except (LookupError, ConnectionError) as error:
        await post(f"Not answered: {error}")


async def main(storage: str) -> None:
    # It needs no policy: only the storage, and the name if the agent's guard has one.
    async with Guard(storage=storage) as guard, anyio.create_task_group() as tasks:
        tasks.start_soon(announce, guard)
        while message := await next_message():
            await obey(guard, message)
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
