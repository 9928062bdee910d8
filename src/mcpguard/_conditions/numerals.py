"""Text that a server may read as a number, so that "105", "0105" and "105.0" are one value."""


def as_number(text: str) -> object:
    try:
        return int(text)
    except ValueError:
        pass
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number


def respelt(value: object) -> object:
    """The value with all such text spelt in one way. Every part keeps its JSON type."""
    if isinstance(value, dict):
        return {key: respelt(item) for key, item in value.items()}
    if isinstance(value, list):
        return [respelt(item) for item in value]
    return str(as_number(value)) if isinstance(value, str) else value
