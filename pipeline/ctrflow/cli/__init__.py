"""The `ctrflow` command. A user's mistake exits 2, and any other failure 1."""

import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from ctrflow.cli.arguments import parse_arguments
from ctrflow.errors import DataStopError, StageError, UserError
from ctrflow.full_disk import naming_full_disk
from ctrflow.notes import add_notes
from ctrflow.progress import say
from ctrflow.startup import tune_process


class _Terminated(BaseException):
    """SIGTERM, as an exception, so that locks are released and MLflow hears of it."""


def run() -> int:
    tune_process()
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding == "ascii":
        sys.stdout.reconfigure(encoding="utf-8")  # or a name with an accent would fail
    arguments = parse_arguments(argv)
    earlier_handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        with naming_full_disk(_written_folder(arguments)):
            arguments.handle(arguments)
        sys.stdout.flush()
    except UserError as error:
        add_notes(alert=str(error) if isinstance(error, DataStopError) else None)
        return _failed(error, 2)
    except (StageError, OSError) as error:
        return _failed(error, 1)
    except (KeyboardInterrupt, _Terminated) as stop:
        say("Stopped. Finished stages are kept, and the same command resumes from there.")
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    return 0


def _written_folder(arguments: Namespace) -> str | None:
    file = vars(arguments).get("output")
    return (os.path.dirname(file) or ".") if file else vars(arguments).get("out")


def _failed(error: Exception, status: int) -> int:
    say(f"error: {error}")
    add_notes(error=str(error))
    return status


def _terminate(*_: object) -> None:
    raise _Terminated
