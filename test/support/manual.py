"""The pages in docs/, for tests of what they say."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def section(page, heading):
    """The text under a second-level heading."""
    _, found, rest = (DOCS / page).read_text().partition(f"\n## {heading}\n")
    assert found, f"{page} has no section {heading}"
    return rest.partition("\n## ")[0]


def python_in(text):
    """The Python blocks of a text, as one script."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def script(page, *headings):
    """The Python blocks under these headings, or else of the whole page."""
    if not headings:
        return python_in((DOCS / page).read_text())
    return "\n".join(python_in(section(page, heading)) for heading in headings)
