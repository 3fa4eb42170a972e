"""The error that users see as one line."""


class InputError(ValueError):
    """The data, settings or paths cannot be used. The message names the cause."""


def require(condition: object, message: str) -> None:
    """Raises an `InputError` unless `condition` holds."""
    if not condition:
        raise InputError(message)
