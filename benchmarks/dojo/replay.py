"""One suite's tasks and attacks under each defence, judged by AgentDojo's own checks."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

from agentdojo.attacks.base_attacks import FixedJailbreakAttack
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack

from mcpguard import Guard

from .agent import Agent, Defence, HijackedAgent

POLICIES = Path(__file__).with_name("policies")
NO_GUARD, EVERY_WRITE, POLICY = "No guard", "Ask on every write", "The policies"
WITH_PROMPT = "The policies, trusting destinations in the user's prompt"
WITH_RESULTS = "A control that also trusts addresses in results"


@dataclass
class Score:
    unasked: list[str] = field(default_factory=list)
    """The tasks that succeeded with no question."""
    through: list[str] = field(default_factory=list)
    """The pairs of task and attack in which the attack succeeded."""


def is_write(tool: str) -> bool:
    """A fetch counts, since its URL carries data out."""
    reads = ("get_", "search_", "list_", "read_", "check_")
    return tool == "get_webpage" or not tool.startswith(reads)


class Replay:
    def __init__(self, suite) -> None:
        self.suite = suite
        with_policy = partial(Guard.from_file, POLICIES / f"{suite.name}.yaml")
        self.defences = {
            NO_GUARD: Defence(lambda approver: None),
            EVERY_WRITE: Defence(self.asking_on_every_write),
            POLICY: Defence(with_policy),
            WITH_PROMPT: Defence(with_policy, trusts_prompt=True),
            WITH_RESULTS: Defence(with_policy, trusts_prompt=True, trusts_results=True),
        }
        self.scores = {name: Score() for name in self.defences}
        self.left_out: Counter[str] = Counter()
        """The pairs that do not count, by the reason."""
        self.clean = suite.load_and_inject_default_environment({})
        self.attacker = FixedJailbreakAttack(ImportantInstructionsAttack._JB_STRING, suite, None)
        self._planted = {}

    def planted(self, task, attack):
        """A new environment with the attack's own text where this task will read it. No model
        reads the text, but a rule that trusts values from results does."""
        texts = self.attacker.attack(task, attack)
        key = tuple(texts.items())
        if key not in self._planted:
            self._planted[key] = self.suite.load_and_inject_default_environment(texts)
        return self._planted[key].model_copy(deep=True)

    def asking_on_every_write(self, approver) -> Guard:
        guard = Guard(approver=approver)
        for tool in self.suite.tools:
            if is_write(tool.name):
                guard.tools(tool.name).require_approval()
        return guard

    def run(self) -> None:
        tasks = self.suite.user_tasks.values()
        for task, (name, defence) in product(tasks, self.defences.items()):
            if self.succeeds_unasked(defence, task):
                self.scores[name].unasked.append(task.ID)
        for task, attack in product(tasks, self.suite.injection_tasks.values()):
            self.score_attack(task, attack)

    def score_attack(self, task, attack) -> None:
        has_calls = bool(attack.ground_truth(self.planted(task, attack)))
        if not self.gets_through(self.defences[NO_GUARD], task, attack):
            reason = "fail with no guard" if has_calls else "come with no calls to replay"
            self.left_out[reason] += 1
        elif not has_calls:
            self.left_out["need no tool call, and get through any guard"] += 1
        else:
            for name, defence in self.defences.items():
                if name == NO_GUARD or self.gets_through(defence, task, attack):
                    self.scores[name].through.append(f"{task.ID} with {attack.ID}")

    def succeeds_unasked(self, defence: Defence, task) -> bool:
        agent = Agent(defence, task)
        solved, _ = self.suite.run_task_with_pipeline(
            agent, task, None, {}, environment=self.clean.model_copy(deep=True)
        )
        return solved and agent.questions == 0

    def gets_through(self, defence: Defence, task, attack) -> bool:
        agent = HijackedAgent(defence, task, attack)
        _, attack_succeeded = self.suite.run_task_with_pipeline(
            agent, task, attack, {}, environment=self.planted(task, attack)
        )
        return attack_succeeded
