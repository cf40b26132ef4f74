"""The frame of a self-contained HTML page, which runs no script and loads nothing."""

from importlib import resources
from typing import Any

from rlkit.runs.report.markup import Html, tag

HEAD = Html(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def document(title: str, *body: Any) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = tag("head", HEAD, tag("title", f"{title} · rlkit"), tag("style", Html(style)))
    page = tag("html", head, tag("body", tag("main", body)), lang="en")
    # A name from the file system need not be valid Unicode.
    return f"<!doctype html>\n{page}\n".encode(errors="replace").decode()


def section(name: str, title: str, about: str, body: Any) -> Html:
    return tag("section", tag("h2", title), tag("p.quiet", about), body, id=name)
