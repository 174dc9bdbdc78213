"""The failures that are explained in one line, and not with a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An argument, file or array is not usable. Commands exit with status 2."""


class BackendError(RuntimeError):
    """A library or device is missing, or a graph fails to build or verify. Exit status 1."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into advice on what to install."""
    try:
        yield
    except ImportError as error:
        raise BackendError(
            f"{purpose} needs the '{extra}' extra: run pip install '.[{extra}]' in the "
            f"utt-deploy folder ({first_line(error)})"
        ) from error


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
