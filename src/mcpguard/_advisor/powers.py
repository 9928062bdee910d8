"""What a tool's arguments let its caller do: send any request, run any tool or code, name files.

All of it is guessed from names and descriptions.
"""

import re

from .._conditions.paths import properties
from . import vocabulary as v
from .catalog import Tool
from .english import READ_AT_MOST, nouns, says_read_only, sentences, snake_case, stem, words

# "Save the results to a file", "File name to write the log to", "Output directory"
_WRITTEN_TO = re.compile(
    r"^\W*(?:optional\W+)?(?:save|write|export|output)\b"
    r"|\b(?:to|will|should) (?:save|write|export|be (?:saved|written|exported))\b",
    re.IGNORECASE,
)


def method_argument(tool: Tool) -> str | None:
    """The HTTP method, if the caller picks both an address and a method that can change things."""
    names = {snake_case(name): name for name in tool.arguments}
    method = names.get("method", names.get("http_method"))
    if method is None or v.ADDRESS_ARGUMENTS.isdisjoint(names):
        return None
    choices = {str(choice).lower() for choice in tool.choices(method)}
    if choices:
        is_raw = not choices.isdisjoint(("post", "put", "patch", "delete"))
    else:
        said = words(f"{tool.name} {method} {tool.description_of(method)} {tool.description}")
        is_raw = not v.HTTP.isdisjoint(said)
    return method if is_raw else None


def tool_argument(tool: Tool) -> tuple[str, ...] | None:
    """The steps to the name of another tool for this one to run, alone or in a batch."""
    holders: list[tuple[str, ...]] = [(), *((name, "*") for name in tool.arguments)]
    about_tools = "tool" in nouns(f"{tool.name} {sentences(tool.description)[0]}")
    for holder in holders:
        keys = {
            snake_case(key): key for node in tool.schemas_at(*holder) for key in properties(node)
        }
        if v.PASSED_ON.isdisjoint(keys):
            continue
        for plain, key in keys.items():
            names_a_tool = plain in v.TOOL_ARGUMENTS or (about_tools and plain == "name")
            if names_a_tool and tool.takes_any_text(*holder, key):
                return (*holder, key)
    return None


def code_arguments(tool: Tool) -> list[str]:
    """The arguments that take free text to run."""
    free = (n for n in tool.arguments if tool.takes_any_text(n) or tool.types(n) == {"array"})
    return [name for name in free if _is_code(tool, name)]


def runs_code(tool: Tool) -> bool:
    """Whether the tool runs text that can change things. A read-only query does not count."""
    names = map(snake_case, code_arguments(tool))
    read_only = says_read_only(tool.description)
    return any(not (read_only and name in v.QUERY_ARGUMENTS) for name in names)


def file_arguments(tool: Tool) -> list[str]:
    """The arguments that name a file or a folder."""
    free = (name for name in tool.arguments if tool.takes_any_text(*tool.steps_to_values(name)))
    return [name for name in free if _is_file(tool, name)]


def written_files(tool: Tool) -> list[str]:
    """The arguments that name a file or a folder which the tool writes to."""
    return [
        name
        for name in file_arguments(tool)
        if v.OUTPUTS.intersection(words(name))
        or _WRITTEN_TO.search(tool.description_of(name)[:READ_AT_MOST])
    ]


def role_refers_to(tool: Tool, role: str, things: frozenset[str]) -> bool:
    """Whether an argument such as `to` or `target`, which names only a role, holds one of these
    things. The `to` of a move is a path, and that of a mail is not."""
    own = nouns(tool.description_of(role))
    if things & own:
        return True
    subject = nouns(tool.name)
    if not own:
        subject |= nouns(sentences(tool.description)[0]) | set(tool.arguments)
    return bool(things & subject) and not v.MESSAGES & subject


def _is_code(tool: Tool, name: str) -> bool:
    plain = snake_case(name)
    if plain in v.CODE_ARGUMENTS:
        return True
    if plain not in v.MAYBE_CODE_ARGUMENTS:
        return False
    # A `code` may be a country's, and an `expression` a sum.
    said = words(f"{tool.name} {sentences(tool.description)[0]}")
    languages = v.DATABASES if plain in v.QUERY_ARGUMENTS else v.RUNNERS | {"code"}
    return not v.RUNNING_VERBS.isdisjoint(map(stem, said)) and not languages.isdisjoint(said)


def _is_file(tool: Tool, name: str) -> bool:
    plain = snake_case(name).removesuffix("s").replace("file_name", "filename")
    if plain in v.ROLES:
        return role_refers_to(tool, name, v.FILES)
    last = plain.rpartition("_")[2]
    if last == "folder" and v.MESSAGES & nouns(tool.name):
        return False
    if plain == "path" and not v.BESIDE_A_URL_PATH.isdisjoint(tool.arguments):
        return "file" in nouns(tool.description_of(name))
    return last in v.FILES
