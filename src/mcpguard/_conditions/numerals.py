"""Text that a server may read as a number, so that "105", "0105" and "105.0" are one value."""

from pydantic_core import SchemaValidator, core_schema

# Pydantic takes text that Python does not, such as "0__1", and keeps every digit before a ".0".
_AS_THE_SDK_READS = SchemaValidator(
    core_schema.union_schema(
        [core_schema.int_schema(), core_schema.float_schema()], mode="left_to_right"
    )
)


def as_number(text: str) -> object:
    try:
        return int(text)
    except ValueError:
        pass
    read = _AS_THE_SDK_READS.validate_python if _AS_THE_SDK_READS.isinstance_python(text) else float
    try:
        number = read(text)
    except ValueError:
        return text
    return int(number) if isinstance(number, float) and number.is_integer() else number


def respelt(value: object) -> object:
    """The value with all such text spelt in one way. Every part keeps its JSON type."""
    if isinstance(value, dict):
        return {key: respelt(item) for key, item in value.items()}
    if isinstance(value, list):
        return [respelt(item) for item in value]
    return str(as_number(value)) if isinstance(value, str) else value
