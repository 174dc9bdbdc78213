"""What all commands share: one-line errors, messages on stderr, and exit statuses."""

import argparse
import itertools
import logging
import math
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from rich.console import Console

from utt_deploy.errors import BackendError, InputError
from utt_deploy.io.addresses import without_passwords

# File names and labels are shown as they are, never read as markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see --help)")


def at_least(minimum: float) -> Callable[[str], float]:
    """An argument type for numbers of the minimum's own type."""

    def number(text: str) -> float:
        value = type(minimum)(text)
        if not minimum <= value < math.inf:
            raise argparse.ArgumentTypeError(f"must be {minimum:g} or more, got {text}")
        return value

    return number


def new_run_folder(name: str) -> Path:
    for number in itertools.count(1):
        folder = Path("runs") / (name if number == 1 else f"{name}-{number}")
        if not folder.exists():
            break
    folder.mkdir(parents=True)
    console.print(f"writing to {folder}")
    return folder


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage())


def run(
    parser: Parser, action: Callable[[argparse.Namespace], None], argv: Sequence[str] | None
) -> int:
    """Parse the arguments, act on them, and return the exit status."""
    log, handler = logging.getLogger("utt_deploy"), _ConsoleHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # Leave through the `finally` blocks, which finish the output files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        action(parser.parse_args(argv))
    except (InputError, BackendError, OSError) as error:
        message = without_passwords(str(error), list(sys.argv[1:] if argv is None else argv))
        console.print(f"{parser.prog}: error: {' '.join(message.splitlines())}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        console.print(f"{parser.prog}: interrupted")
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
        log.removeHandler(handler)
    return 0
