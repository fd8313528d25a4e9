"""What the checks of the C sources share."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def without_comments(text: str) -> str:
    """Blanks comments and literals, and so keeps every offset."""
    return re.sub(r'''/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])\'''',
                  lambda found: re.sub(r"[^\n]", " ", found[0]), text, flags=re.S)


def place(path: Path, text: str, offset: int) -> str:
    return f"{path.relative_to(ROOT)}:{text.count(chr(10), 0, offset) + 1}"


def conclude(mistakes: Iterable[str]) -> None:
    """Exits, with the mistakes if there are any."""
    sys.exit("\n".join(mistakes) or None)
