"""Finds the parts of a policy author's JSON Schema that check nothing.

A validator passes over a keyword that it does not know or that does not apply, so a misspelt limit
admits every value. What the validator itself rejects, such as `maximum: ten`, is not looked for.
"""

import difflib
from typing import Any

from .._text import printable
from . import formats
from .paths import Schema
from .references import Place, schemas_in


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FOR_ONE_TYPE = {
    "number": _words("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
    "string": _words("minLength maxLength pattern"),
    "array": _words(
        """items prefixItems additionalItems unevaluatedItems minItems maxItems uniqueItems
        contains minContains maxContains"""
    ),
    "object": _words(
        """properties patternProperties additionalProperties unevaluatedProperties propertyNames
        required minProperties maxProperties dependencies dependentRequired dependentSchemas"""
    ),
}
_ASSERTIONS = _words(
    "type enum const format allOf anyOf oneOf not if then else $ref $dynamicRef $recursiveRef"
).union(*_FOR_ONE_TYPE.values())

# Those of the standard, and then those that OpenAPI, editors and generators add.
_ANNOTATIONS = _words(
    """$schema $id $anchor $dynamicAnchor $recursiveAnchor $vocabulary $comment $defs definitions
    title description default examples deprecated readOnly writeOnly contentEncoding
    contentMediaType contentSchema
    nullable example discriminator externalDocs xml errorMessage enumNames enumDescriptions
    markdownDescription markdownEnumDescriptions deprecationMessage propertyOrdering"""
)
# Formats that pydantic, zod and OpenAPI write to say what a string is for.
_DESCRIPTIVE_FORMATS = _words(
    """password binary byte base64 base64url path file-path directory-path color decimal fraction
    json-string json_string jwt multi-host-uri name-email zoneinfo int32 int64 float double"""
)

# The drafts in order, by a part of their `$schema`, with the keywords that each added.
_DRAFTS = {
    "draft-04": _words(""),
    "draft-06": _words("const contains propertyNames"),
    "draft-07": _words("if then else"),
    "2019-09": _words(
        """dependentRequired dependentSchemas unevaluatedItems unevaluatedProperties minContains
        maxContains $recursiveRef"""
    ),
    "2020-12": _words("prefixItems $dynamicRef"),
}
_NEEDS_ONE_OF = {
    "if": ("then", "else"),
    "then": ("if",),
    "else": ("if",),
    "minContains": ("contains",),
    "maxContains": ("contains",),
}
# What other validators call a keyword. The most similar spelling would often be another one.
_OTHER_NAMES = {
    **dict.fromkeys(("min", "ge", "gte"), "minimum"),
    **dict.fromkeys(("max", "le", "lte"), "maximum"),
    **dict.fromkeys(("choices", "in"), "enum"),
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "regex": "pattern",
    "fields": "properties",
}
_LIMITS = (
    {"number": "minimum", "string": "minLength", "array": "minItems", "object": "minProperties"},
    {"number": "maximum", "string": "maxLength", "array": "maxItems", "object": "maxProperties"},
)


def first_mistake(schema: Schema) -> str | None:
    """One sentence that says where the mistake is and what to write, or None."""
    draft = next((name for name in _DRAFTS if name in str(schema.get("$schema"))), "2020-12")
    parts = list(schemas_in(schema))
    containers = {place[0] for place, _ in parts if place}  # such as OpenAPI's `components`
    for place, node in parts:
        for key in node:
            if key in _ASSERTIONS:
                mistake = _ignored(key, node, draft) or _misapplied(key, node, place)
            elif _is_annotation(key, node[key]) or (not place and key in containers):
                continue
            else:
                mistake = _unknown(str(key), node[key])
            if mistake:
                where = f"At {'.'.join(place)} in" if place else "At the top of"
                return printable(f"{where} the schema, {mistake}", 500)
    return None


def _is_annotation(key: object, value: object) -> bool:
    if key == "id":  # draft 4's `$id`, and also a common name for a field
        return isinstance(value, str)
    return key in _ANNOTATIONS or str(key).lower().startswith("x-")


def _unknown(key: str, value: object) -> str:
    meant = _OTHER_NAMES.get(key) or _nearest(key, _ASSERTIONS | _ANNOTATIONS)
    is_like_a_schema = isinstance(value, dict) and any(
        word in _ASSERTIONS and not isinstance(value[word], dict) for word in value
    )
    takes_a_schema = meant in ("items", "additionalProperties", "propertyNames", "contains")
    if meant and (takes_a_schema or not is_like_a_schema):
        return f"{key!r} is not a keyword; write {meant!r}"
    if isinstance(value, dict):
        return f"{key!r} is not a keyword; if it is a field, put it under 'properties'"
    return f"{key!r} is not a keyword; put a field under 'properties', and a note under 'x-{key}'"


def _nearest(word: str, known: frozenset[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:80], by_lower_case, n=1, cutoff=0.75)
    return by_lower_case[close[0]] if close else None


def _ignored(key: str, node: Schema, draft: str) -> str | None:
    """Why the schema's draft passes over this keyword, if it does."""
    drafts = list(_DRAFTS)
    if any(key in _DRAFTS[later] for later in drafts[drafts.index(draft) + 1 :]):
        return f"{key!r} is ignored by {draft}; remove '$schema' to use the latest draft"
    if key == "$recursiveRef" and draft == "2020-12":
        return f"{key!r} is ignored by {draft}; write '$dynamicRef'"
    if "$ref" in node and key not in ("$ref", "type") and draft.startswith("draft-"):
        return f"{key!r} is ignored beside '$ref' by {draft}; put the two under 'allOf'"
    if key == "additionalItems" and not isinstance(node.get("items"), list | tuple):
        return f"{key!r} is ignored unless 'items' is a list; write 'items'"
    if key in _NEEDS_ONE_OF and not any(other in node for other in _NEEDS_ONE_OF[key]):
        return f"{key!r} is ignored by itself; add {_NEEDS_ONE_OF[key][0]!r} beside it"
    return None


def _misapplied(key: str, node: Schema, place: Place) -> str | None:
    """Why this keyword says nothing about the values that can stand here, if it does not."""
    types = _types(node) if place else ["object"]  # the top of the schema is all the arguments
    needed = next((kind for kind, keys in _FOR_ONE_TYPE.items() if key in keys), None)
    if key == "format" and isinstance(node[key], str):
        if formats.is_asserted(node[key]):
            needed = "string"
        elif not types or "string" in types:
            return _unasserted_format(node[key], node)
    if needed and types and needed not in types:
        return f"{key!r} applies only to the type {needed}; {_instead(key, types[0], place)}"
    if key == "properties" and isinstance(node[key], dict):
        for name in "additionalProperties", "unevaluatedProperties":
            if isinstance(node[key].get(name), bool):
                return f"{name!r} is taken for a field; write it beside 'properties', not under it"
    return None


def _types(node: Schema) -> list[str]:
    written: Any = node.get("type", [])
    names = written if isinstance(written, list | tuple) else [written]
    return ["number" if name == "integer" else str(name) for name in names]


def _instead(key: str, kind: str, place: Place) -> str:
    if not place:
        return "put it in a field under 'properties'"
    for limits in _LIMITS:
        if key in limits.values() and kind in limits:
            return f"write {limits[kind]!r}, or change 'type'"
    return "put it under 'items'" if kind == "array" else "remove it, or change 'type'"


def _unasserted_format(name: str, node: Schema) -> str | None:
    # zod names formats of its own, and writes the pattern that checks each beside it.
    if name in _DESCRIPTIVE_FORMATS or "pattern" in node:
        return None
    meant = "uri" if name == "url" else _nearest(name, frozenset(formats.STANDARD))
    cure = f"write {meant!r}" if meant else "write a 'pattern' instead"
    return f"the format {name!r} cannot be checked; {cure}"
