"""The files of a run that a user may edit, such as `winner.toml`, `report.html` and exports.

The run lists the checksum of each as rlkit wrote it. A file that differs, or is not listed, is the
user's: it stays, and the new one gets another name. Of the files that a run had before its list,
nobody knows. Such a file is set aside when its name is needed.
"""

import json
import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

from rlkit.runs.files import remove, write_atomically
from rlkit.runs.manifest import CONFIG
from rlkit.runs.tensor_file import file_checksum

log = logging.getLogger(__name__)

CHECKSUMS = ".written.json"
VERSION = 1
SUMMARIES = (CONFIG, "winner.toml", "schedule.toml", "report.html")


@contextmanager
def own_file(directory: Path, name: str, checksum: int | None = None) -> Iterator[Path]:
    """Yield the path to write: that of `name`, or `STEM.new.SUFFIX` if a user's file is there.

    `checksum` is that of the new content, if it is known. A file that has it loses nothing.
    """
    listing, usual = _read(directory), directory / name
    if name in listing["unknown"] and usual.is_file() and not _has(usual, checksum):
        aside = next(path for path in _variants(usual, "old") if not os.path.lexists(path))
        usual.rename(aside)
        log.warning(f"The earlier {name} is now {aside.name}, in case you had edited it.")
    path = next(
        path
        for path in chain([usual], _variants(usual, "new"))
        if not os.path.lexists(path)
        or _has(path, listing["files"].get(_key(directory, path)), checksum)
    )
    yield path
    # Read again, since another process may have added to it meanwhile.
    listing = _read(directory)
    listing["files"][_key(directory, path)] = file_checksum(path)
    listing["unknown"] = [each for each in listing["unknown"] if each != name]
    write_atomically(directory / CHECKSUMS, json.dumps(listing, indent=2, sort_keys=True) + "\n")
    if path != usual:
        log.warning(f"{name} was edited or added, so it is kept. The new one is {path.name}.")


def write_own(directory: Path, name: str, text: str) -> Path:
    with own_file(directory, name, zlib.crc32(text.encode())) as path:
        write_atomically(path, text)
    return path


def remove_own(directory: Path) -> None:
    """Delete the files in `directory` that are still as rlkit wrote them."""
    if known := _read(directory)["files"]:
        for path in (*directory.glob("*"), *directory.glob("*/*")):
            if (name := _key(directory, path)) in known and _has(path, known[name]):
                remove(path)
        remove(directory / CHECKSUMS)


def _key(directory: Path, path: Path) -> str:
    return path.relative_to(directory).as_posix()


def _variants(path: Path, word: str) -> Iterator[Path]:
    return (path.with_stem(f"{path.stem}.{word}{n if n > 1 else ''}") for n in count(1))


def _has(path: Path, *checksums: int | None) -> bool:
    return path.is_file() and not path.is_symlink() and file_checksum(path) in checksums


def _read(directory: Path) -> dict[str, Any]:
    """With a list that is damaged or of a later version, every file counts as the user's."""
    empty: dict[str, Any] = {"version": VERSION, "files": {}, "unknown": []}
    try:
        listing = json.loads((directory / CHECKSUMS).read_bytes())
    except FileNotFoundError:
        return empty | {"unknown": [name for name in SUMMARIES if (directory / name).is_file()]}
    except (OSError, ValueError, RecursionError):
        return empty
    match listing:
        case {"version": version, "files": dict()} if version == VERSION:
            unknown = listing.get("unknown")
            return listing | {"unknown": unknown if isinstance(unknown, list) else []}
    return empty
