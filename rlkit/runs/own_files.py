"""The files of a run that a user may edit, such as `winner.toml`, `report.html` and exports.

The run lists the checksum of each as rlkit wrote it. A file that differs, or is not listed, is the
user's: it stays, and the new one gets another name.
"""

import json
import logging
import os
import tomllib
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from rlkit.runs.files import remove, write_atomically
from rlkit.runs.manifest import CONFIG
from rlkit.runs.tensor_file import file_checksum

log = logging.getLogger(__name__)

CHECKSUMS = ".written.json"
VERSION = 1


@contextmanager
def own_file(directory: Path, name: str, checksum: int | None = None) -> Iterator[Path]:
    """Yield the path to write: that of `name`, or `STEM.new.SUFFIX` if a user's file is there.

    `checksum` is that of the new content, if it is known. A file that has it loses nothing.
    """
    known, usual = _read(directory), directory / name
    others = (usual.with_stem(f"{usual.stem}.new{n if n > 1 else ''}") for n in count(1))
    path = usual
    while os.path.lexists(path) and not _has(path, known.get(_key(directory, path)), checksum):
        path = next(others)
    yield path
    # Read again, since another process may have added to it meanwhile.
    known = _read(directory) | {_key(directory, path): file_checksum(path)}
    listing = json.dumps({"version": VERSION, "files": known}, indent=2, sort_keys=True)
    write_atomically(directory / CHECKSUMS, listing + "\n")
    if path != usual:
        log.warning(f"{name} was edited or added, so it is kept. The new one is {path.name}.")


def write_own(directory: Path, name: str, text: str) -> Path:
    with own_file(directory, name, zlib.crc32(text.encode())) as path:
        write_atomically(path, text)
    return path


def adopt_config(directory: Path, config: Mapping[str, Any]) -> None:
    """An earlier rlkit listed no checksums. Its config file is its own if it just says `config`."""
    if CONFIG in _read(directory):
        return
    with suppress(OSError, ValueError, RecursionError):
        text = (directory / CONFIG).read_text("utf-8")
        found = {k: v for k, v in tomllib.loads(text).items() if k not in ("recipe", "version")}
        if found == config and "#" not in text:
            write_own(directory, CONFIG, text)


def remove_own(directory: Path) -> None:
    """Delete the files in `directory` that are still as rlkit wrote them."""
    if known := _read(directory):
        for path in (*directory.glob("*"), *directory.glob("*/*")):
            if (name := _key(directory, path)) in known and _has(path, known[name]):
                remove(path)
        remove(directory / CHECKSUMS)


def _key(directory: Path, path: Path) -> str:
    return path.relative_to(directory).as_posix()


def _has(path: Path, *checksums: int | None) -> bool:
    return path.is_file() and not path.is_symlink() and file_checksum(path) in checksums


def _read(directory: Path) -> dict[str, Any]:
    """Without a sound list of this version, every file counts as the user's."""
    try:
        listing = json.loads((directory / CHECKSUMS).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    match listing:
        case {"version": version, "files": dict(known)} if version == VERSION:
            return known
    return {}
