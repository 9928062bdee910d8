"""Version 1 of the policy file. Each kind of rule brings its own form; this puts them together."""

from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field

from .._conditions import parsing
from .._values import PolicyError
from .forms import Amount, Many, Model, Name, Reasoned, Window, checked, one_of, optional
from .pins import PinKey
from .rule_forms import (
    ApprovalKey,
    ConfirmKey,
    DenyIfForm,
    LimitForm,
    MaxInFlightKey,
    MaxResultKey,
    RateLimitKey,
    RedactKey,
    RequireForm,
    TimeLimitKey,
    ValidateKey,
)
from .sections import Conditional

ACTIONS = ("allow", "deny", "require_approval")


def _version(value: object) -> None:
    if isinstance(value, bool) or value not in ("1", 1):
        raise PolicyError(f'this release reads version "1", not {parsing.shown(value)}')


Version = Annotated[object, checked(_version, enum=["1", 1])]
Default = Annotated[str, one_of("allow", "deny")]


class Entry(Reasoned):
    """The rules for a tool, a resource, a prompt, a pattern or all tools."""

    action: Annotated[str, one_of(*ACTIONS)] = optional()
    require: Many[RequireForm] = Field(default_factory=list)
    deny_if: Many[DenyIfForm] = Field(default_factory=list)
    limits: Many[LimitForm] = Field(default_factory=list)
    rate_limit: RateLimitKey = optional()
    confirm: ConfirmKey = optional()
    check: ValidateKey = optional("validate")
    approval: ApprovalKey = optional()
    max_in_flight: MaxInFlightKey = optional()
    time_limit: TimeLimitKey = optional()
    redact: RedactKey = optional()
    max_result: MaxResultKey = optional()


class Header(Model):
    version: Version
    default: Default
    description: str = optional()
    json_schema: str = optional("$schema")
    hide: Many[Name] = Field(default_factory=list)


class BreakerForm(Model):
    """Blocks a caller once so many of its calls have been refused within the window."""

    refusals: Amount
    window: Window
    block: Window


class FileHeader(Header):
    timezone: Annotated[ZoneInfo, checked(parsing.timezone, type="string")] = optional()
    groups: dict[Name, Many[Name]] = Field(default_factory=dict)
    pin: PinKey = optional()
    breaker: BreakerForm = optional()


class SectionHeader(Conditional):
    description: str = optional()
    hide: Many[Name] = Field(default_factory=list)


class Section(SectionHeader):
    """Rules that apply when all of `when` hold, and no exemption in `unless` does."""

    all_tools: Entry = optional()
    tools: dict[Name, Entry] = Field(default_factory=dict)
    resources: dict[Name, Entry] = Field(default_factory=dict)
    prompts: dict[Name, Entry] = Field(default_factory=dict)


class PolicyFile(FileHeader):
    """An mcpguard policy."""

    all_tools: Entry = optional()
    tools: dict[Name, Entry] = Field(default_factory=dict)
    resources: dict[Name, Entry] = Field(default_factory=dict)
    prompts: dict[Name, Entry] = Field(default_factory=dict)
    sections: Many[Section] = Field(default_factory=list)
