"""The Markdown of MLflow's descriptions, which ctrflow shares with the people who edit them."""

import re

from ctrflow import storage

DESCRIPTION = "mlflow.note.content"  # the tag, of a run or an experiment
_LONGEST = 5000  # of a version's description, and of a tag on Databricks
_MARKUP = re.compile(r"[\\`*\[\]<>&|#~@$]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
_RELEASE_1_LINK = re.compile(r"\[Open in Airflow\]\(\S+\)")


def plain(text: object, longest: int = 600) -> str:
    """Text that stays text, on one line."""
    line = " ".join(str(text).split())
    line = line if len(line) <= longest else f"{line[:longest]}…"
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", line)


def with_section(description: str, section: str, text: str) -> str:
    """The description with one of ctrflow's sections replaced, or added at the top.

    A comment ends the section, with its length and digest. So all that a person wrote around it
    stays, and so does a section that they edited.
    """
    marked = f"{text}\n\n<!-- ctrflow {section} {len(text)} {_digest(text)} -->"
    if found := re.search(rf"\s*<!-- ctrflow {section} (\d+) (\w+) -->", description):
        start = max(found.start() - int(found[1]), 0)
        if _digest(description[start : found.start()]) != found[2]:
            return description
        merged = description[:start] + marked + description[found.end() :]
    elif not description or (section == "airflow" and _RELEASE_1_LINK.fullmatch(description)):
        merged = marked
    else:
        merged = f"{marked}\n\n{description}"
    return merged if len(merged) <= _LONGEST else description  # MLflow would cut off their end


def _digest(text: str) -> str:
    return storage.fingerprint(text)[:8]
