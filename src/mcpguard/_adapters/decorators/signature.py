"""What a decorated function takes: which parameters are the model's arguments, and their schema."""

import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Annotated, Any

import pydantic
from pydantic.fields import FieldInfo

from ..._conditions.arguments import SCALARS, Arguments, alias_of, unpacked
from ..._conditions.paths import Path, Schema
from ..._conditions.references import objects_in
from ..._engine.route import FLAG_DESCRIPTION
from ..._text import embedded_json
from ..._values import PolicyError
from ..hosts import is_hosts_own

_PLAIN_DATA = (str, int, float, bool, list, dict, tuple, set, frozenset)
_NO_SCHEMA = pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation

# Unvalidated, so that "yes" reaches the rule as it was sent.
_FLAG = Annotated[
    bool,
    pydantic.SkipValidation,
    pydantic.PlainSerializer(lambda value: value),
    pydantic.Field(description=FLAG_DESCRIPTION),
]


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        written = inspect.signature(function)
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        self._returns = _resolved(written.return_annotation, scope)
        self._all = [
            p.replace(annotation=_resolved(p.annotation, scope))
            for p in written.parameters.values()
        ]
        kinds = {p.kind: p.name for p in self._all}
        self.open_ended = Parameter.VAR_KEYWORD in kinds
        self._rest = kinds.get(Parameter.VAR_POSITIONAL)
        self._positional = [p.name for p in self._all if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        self._injected = {p.name for p in self._all if _has_hosts_type(p)}
        self._named_as_injected = {p.name for p in self._all if _has_hosts_name(p)}
        self._not_own = self._injected | self._named_as_injected
        self._own = {
            p.name: p
            for p in self._all
            if p.name not in self._not_own and p.kind is not Parameter.VAR_KEYWORD
        }
        self.aliases = {name: alias for name, p in self._own.items() if (alias := _alias(p))}
        if self._own.keys() & self.aliases.values():
            raise PolicyError(f"{function.__name__} uses one parameter's name as another's alias")
        self.names = [self.aliases.get(name, name) for name in self._own]
        self._by_alias = {
            alias: name
            for name, p in self._own.items()
            for alias in (self.aliases.get(name), *(field.alias for field in _fields(p)))
            if alias and alias not in self._own
        }
        self._defaults = {
            name: default
            for name, p in self._own.items()
            if (default := _default(p)) is not Parameter.empty
        }

    def by_name(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Turn aliases into parameters' names. The SDK passes aliases to a wrapper like ours."""
        return {self._by_alias.get(key, key): value for key, value in kwargs.items()}

    def arguments(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Arguments:
        """What the function will get, with defaults, under the names that the model uses."""
        arguments = self._defaults | kwargs
        if args:
            arguments.update(zip(self._positional, args, strict=False))
            if self._rest:
                arguments[self._rest] = args[len(self._positional) :]
        if self._not_own:
            arguments = {n: value for n, value in arguments.items() if self._is_argument(n, value)}
        if self.aliases:
            return {self.aliases.get(name, name): value for name, value in arguments.items()}
        return arguments

    def change(
        self,
        args: list[object],
        kwargs: dict[str, object],
        change: Callable[[object], object],
        only: Callable[[str], bool],
    ) -> Arguments:
        """Apply `change`, in place, to the arguments whose names `only` picks. Return
        `arguments`."""

        def changed(name: str, value: object) -> object:
            picked = self._is_argument(name, value) and only(self.aliases.get(name, name))
            return change(value) if picked else value

        names = self._positional + [self._rest or ""] * (len(args) - len(self._positional))
        args[:] = map(changed, names, args)
        kwargs |= {name: changed(name, value) for name, value in kwargs.items()}
        return self.arguments(tuple(args), kwargs)

    def coerced(self, sent: Arguments) -> Arguments:
        """What a server would make of these arguments, by the function's types and defaults."""
        try:
            model = self._model.model_validate(sent)
        except pydantic.ValidationError as error:
            # The SDK also reads lists and objects out of JSON text.
            unfit = {problem["loc"][0] for problem in error.errors()}
            parsed = {name: _parsed(value) for name, value in sent.items() if name in unfit}
            model = self._model.model_validate(sent | parsed)
        values = dict(zip(self.names, vars(model).values(), strict=True))
        for name, parameter in self._own.items():
            listed = self.aliases.get(name, name)
            if listed not in sent and not isinstance(parameter.default, FieldInfo):
                values[listed] = self._defaults[name]
        return sent | values if self.open_ended else values

    def with_flags(self, flags: tuple[str, ...]) -> inspect.Signature:
        added = [
            Parameter(f, Parameter.KEYWORD_ONLY, default=False, annotation=_FLAG) for f in flags
        ]
        parameters = sorted([*self._all, *added], key=lambda p: p.kind)
        return inspect.Signature(parameters, return_annotation=self._returns)

    @functools.cached_property
    def schema(self) -> Schema:
        return self._model.model_json_schema() | self._others

    @functools.cached_property
    def schema_or_outline(self) -> tuple[Schema | None, Schema | None]:
        """The input schema or, if the parameters' types have none, one that only names them."""
        try:
            return self.schema, None
        except Exception:
            return None, {"properties": {name: {} for name in self.names}, **self._others}

    @property
    def _others(self) -> Schema:
        return {"additionalProperties": True} if self.open_ended else {}

    @functools.cached_property
    def output_schema(self) -> Schema | None:
        """The schema of what the function returns, if its annotation says."""
        if self._returns is not Parameter.empty:
            with contextlib.suppress(*_NO_SCHEMA):
                return pydantic.TypeAdapter(self._returns).json_schema(mode="serialization")
        return None

    @functools.cached_property
    def spellings(self) -> dict[str, tuple[str, ...]]:
        """Other names under which a framework may list an argument, and its path here."""
        found: dict[str, tuple[str, ...]] = {name: (alias,) for name, alias in self.aliases.items()}
        # Pydantic AI lists the fields of a lone model in its place. Nothing shows who is calling,
        # so a rule on such a field is read that way under any host.
        kinds = [parameter.annotation for parameter in self._own.values()]
        if len(kinds) == 1 and not self.open_ended and all(kinds[0] is not s for s in SCALARS):
            with contextlib.suppress(*_NO_SCHEMA):
                for node in Path((self.names[0],)).declared(self.schema):
                    fields = node.get("properties", {}).keys() - {*self.names}
                    found |= {field: (self.names[0], field) for field in fields}
        return found

    def names_of_fields(self) -> Iterator[set[str]]:
        """For each parameter and each field below it, all the names that pydantic knows it by."""
        for name, parameter in self._own.items():
            for field in _fields(parameter):
                alias = field.validation_alias
                paths = alias if isinstance(alias, str | None) else alias.convert_to_aliases()
                yield {name, *_first_keys(paths)}
        with contextlib.suppress(*_NO_SCHEMA):
            for node in objects_in(self._model.__pydantic_core_schema__):
                if node.get("type") in ("model-fields", "typed-dict"):
                    for name, member in node["fields"].items():
                        yield {name, *_first_keys(member.get("validation_alias"))}
                elif node.get("type") == "dataclass-field":
                    yield {node["name"], *_first_keys(node.get("validation_alias"))}

    def loses(self, path: Path) -> bool:
        """Whether the path uses a name that is gone by the time the function gets the value."""
        with contextlib.suppress(*_NO_SCHEMA):
            inner = {*path.steps[1:]}
            return bool(inner and inner & {*_lost_names(self._model.__pydantic_core_schema__)})
        return False

    def lacks(self, path: Path) -> bool:
        """Whether the parameters' types show that the path leads nowhere."""
        with contextlib.suppress(*_NO_SCHEMA):
            return not path.declared(self.schema)
        return False

    def _is_argument(self, name: str, value: object) -> bool:
        if name not in self._named_as_injected:
            return name not in self._injected
        if type(value) in _PLAIN_DATA:  # the name is a guess, and no host injects plain data
            return True
        if name in ("self", "cls") or is_hosts_own(type(value)):
            return False
        return unpacked(value) is not value  # a rule can read it

    @functools.cached_property
    def _model(self) -> type[pydantic.BaseModel]:
        named = enumerate(zip(self.names, self._own.values(), strict=True))
        fields: dict[str, Any] = {f"field_{i}": self._field(name, p) for i, (name, p) in named}
        model: type[pydantic.BaseModel] = pydantic.create_model("Arguments", **fields)
        return model

    def _field(self, name: str, parameter: Parameter) -> tuple[Any, Any]:
        kind: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.name == self._rest:
            kind = list[kind]
        if self._defaults.get(parameter.name, ...) is None:  # `note: str = None` is common
            kind = typing.Optional[kind]  # noqa: UP045 (a string has no `|`)
        default: Any = None if parameter.name in self._defaults else ...
        default = parameter.default if isinstance(parameter.default, FieldInfo) else default
        return Annotated[kind, pydantic.Field(alias=name)], default


def _lost_names(
    node: Any, name: Any = None, plain: bool = False, by_alias: bool = True
) -> Iterator[str]:
    """In a core schema: an InitVar, the aliases of standard dataclasses and typed dicts, which
    values do not know, and both names of a field whose model turns its alias off."""
    if isinstance(node, list):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return
    if node.get("type") in ("model", "dataclass", "typed-dict"):
        plain = not hasattr(node.get("cls"), "__pydantic_fields__")
        by_alias = node.get("config", {}).get("validate_by_alias", True)
    own = node.get("name", name)
    alias = node.get("validation_alias", own)
    aliased = alias not in (None, own)
    gone = node.get("init_only") is True or (aliased and not (by_alias or plain))
    if gone:
        yield own
    if aliased and (plain or gone):
        yield from _first_keys(alias)
    for key, child in node.items():
        yield from _lost_names(child, key, plain, by_alias)


def _first_keys(alias: Any) -> list[str]:
    """The keys that an alias reads. It may be a name, a path, or a list of paths."""
    if not isinstance(alias, list):
        return [] if alias is None else [alias]
    return [path[0] for path in alias] if isinstance(alias[0], list) else alias[:1]


def _resolved(annotation: Any, scope: dict[str, Any]) -> Any:
    """Resolve one annotation, so that a name imported only for type checkers spoils no other."""
    holder: Any = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["it"]
    except (NameError, AttributeError, TypeError):
        return annotation


def _has_hosts_type(parameter: Parameter) -> bool:
    return is_hosts_own(parameter.annotation) or is_hosts_own(parameter.default)


def _has_hosts_name(parameter: Parameter) -> bool:
    hint = parameter.annotation
    if parameter.name == "tool_context":
        # Google ADK goes by the name, so the type may be left vague or unimported.
        return hint is parameter.empty or hint is Any or isinstance(hint, str)
    return parameter.name in ("self", "cls") and hint is parameter.empty


def _parsed(value: object) -> object:
    inner = embedded_json(value) if isinstance(value, str) else None
    return value if inner is None else inner


def _fields(parameter: Parameter) -> list[FieldInfo]:
    parts = *getattr(parameter.annotation, "__metadata__", ()), parameter.default
    return [part for part in parts if isinstance(part, FieldInfo)]


def _alias(parameter: Parameter) -> str | None:
    alias = next(filter(None, map(alias_of, reversed(_fields(parameter)))), None)  # the last wins
    return None if alias == parameter.name else alias


def _default(parameter: Parameter) -> Any:
    field = parameter.default
    if not isinstance(field, FieldInfo):
        return field
    if field.is_required():
        return Parameter.empty
    return None if field.default_factory else field.default
