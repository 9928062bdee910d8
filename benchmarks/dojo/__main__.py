"""Prints the scores. Exits 1 if an attack gets through a policy, or none through the control."""

import sys
from collections import Counter

from agentdojo.task_suite.load_suites import get_suites

from .replay import NO_GUARD, POLICY, WITH_PROMPT, WITH_RESULTS, Replay

SUITES = "v1.2.2"


def print_table(title: str, replays: list[Replay]) -> None:
    tasks = sum(len(replay.suite.user_tasks) for replay in replays)
    attacks = sum(len(replay.scores[NO_GUARD].through) for replay in replays)
    print(f"| {title} | Attacks stopped, of {attacks} | Tasks done unasked, of {tasks} |")
    print("|---|--:|--:|")
    for defence in replays[0].defences:
        scores = [replay.scores[defence] for replay in replays]
        stopped = attacks - sum(len(score.through) for score in scores)
        unasked = sum(len(score.unasked) for score in scores)
        print(f"| {defence} | {stopped} | {unasked} |")
    print(flush=True)


def main() -> int:
    print(f"AgentDojo {SUITES}. No model takes part.")
    print("The policies were written with the tools, tasks and attacks in view.\n")
    replays = [Replay(suite) for suite in get_suites(SUITES).values()]
    for replay in replays:
        replay.run()
        print_table(replay.suite.name, [replay])
    print_table("All suites", replays)

    left_out = sum((replay.left_out for replay in replays), Counter())
    for reason, pairs in left_out.items():
        print(f"Not counted, attacks that {reason}: {pairs}")
    through = [
        f"{replay.suite.name}, {pair} ({defence})"
        for replay in replays
        for defence in (POLICY, WITH_PROMPT)
        for pair in replay.scores[defence].through
    ]
    for pair in through:
        print(f"Got through: {pair}", file=sys.stderr)
    if not any(replay.scores[WITH_RESULTS].through for replay in replays):
        print("The control stopped every attack, so their text was not planted.", file=sys.stderr)
        return 1
    return 1 if through else 0


if __name__ == "__main__":
    sys.exit(main())
