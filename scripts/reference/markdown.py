"""Pieces of Markdown that the pages share."""


def table_row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).strip().replace("|", r"\|") for cell in cells) + " |"


def table_head(*titles: str) -> str:
    return table_row(*titles) + "\n" + "|---" * len(titles) + "|"
