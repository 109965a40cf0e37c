"""What a stage and the scheduler that started it tell each other, beyond the exit status.

The stage's notes are a small JSON file. In a pod, that is its termination message.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from ctrflow.storage import Json

NOTES_FILE = "CTRFLOW_NOTES"
TASK_URL = "CTRFLOW_TASK_URL"  # the page of the task, which MLflow links back to
_LONGEST_TEXT = 1200  # Kubernetes keeps 4,096 bytes


def is_scheduled() -> bool:
    return NOTES_FILE in os.environ


def add_notes(**notes: object) -> None:
    if not is_scheduled():
        return
    brief = {key: _brief(value) for key, value in notes.items() if value}
    with suppress(OSError):  # the stage matters more than its links
        path = Path(os.environ[NOTES_FILE])
        earlier = parse_notes(path.read_text(errors="replace") if path.exists() else "")
        path.write_text(json.dumps(earlier | brief, ensure_ascii=False), encoding="utf-8")


def parse_notes(text: str | None) -> Json:
    with suppress(ValueError):
        if isinstance(notes := json.loads(text or ""), dict):
            return notes
    return {}


def _brief(value: object) -> object:
    if isinstance(value, str) and len(value.encode()) > _LONGEST_TEXT:
        return value.encode()[:_LONGEST_TEXT].decode(errors="ignore") + "..."
    return value
