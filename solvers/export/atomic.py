"""Writes a file so that a failure or Ctrl-C leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A new file to fill, which replaces `path` only if the block ends without an error.

    It lies beside `path` and ends in the same suffix, for writers that go by that.
    """
    given = Path(path).expanduser()
    check_writable(given)
    if given.exists() and not given.is_file():
        yield given  # a pipe or device can be written to, but must not be replaced
        return
    target = given.resolve()  # so that a link keeps pointing at the file
    draft = target.with_name(f".{target.stem[:40]}.{secrets.token_hex(4)}{target.suffix}")
    try:
        draft.touch(exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise if `path` plainly cannot be written, so that long work can be refused before it starts."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only. Choose another name.")
    if (path.is_file() or not path.exists()) and not os.access(path.resolve().parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only. Choose another place.")
