"""Local paths and fsspec URLs as lists of files, and files as bytes that can be read at any offset."""

import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from analyzer.model import limits
from analyzer.model.errors import DamageError, LimitError, TraceError
from analyzer.parsers import remote

HEAD_BYTES = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_COPY_BYTES = 1 << 20

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class InputFile:
    location: str  # A path or a URL.
    relative: str  # Below the folder that was listed, with forward slashes.
    size: int
    version: str  # Changes when the content does: a modification time or an ETag.

    @property
    def folder(self) -> str:
        return self.relative.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.relative.rpartition("/")[2]


@dataclass(frozen=True)
class Listing:
    location: str
    is_folder: bool
    files: list[InputFile]
    unreadable: list[str]  # Folders and links that could not be followed.


def list_files(location: Location) -> Listing:
    """The file at a location, or every file below it in order of name."""
    where = os.fspath(location)
    if remote.is_url(where):
        is_folder, found = remote.list_files(where)
        return Listing(where, is_folder, [InputFile(*entry) for entry in found], [])
    if not where:
        raise TraceError("the path is empty")
    try:
        root = Path(where).expanduser()
        status = root.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise TraceError(f"{where}: no such file or folder") from error
    except (OSError, ValueError, RuntimeError) as error:
        raise _unreadable(where, error) from error
    if stat.S_ISREG(status.st_mode):
        return Listing(where, False, [InputFile(str(root), root.name, status.st_size, str(status.st_mtime_ns))], [])
    if not stat.S_ISDIR(status.st_mode):
        raise TraceError(f"{where}: not a regular file; save the trace to a file first")
    listing = Listing(where, True, [], [])
    _walk(root, listing)
    listing.files.sort(key=lambda file: file.relative)
    return listing


def _walk(root: Path, listing: Listing) -> None:
    pending = [(str(root), "", frozenset[tuple[int, int]]())]
    while pending:
        folder, prefix, ancestors = pending.pop()
        try:
            status = os.stat(folder)  # noqa: PTH116 - pathlib doubles the time to list a large tree
            if (identity := (status.st_dev, status.st_ino)) in ancestors:  # A link that leads back up.
                continue
            entries = list(os.scandir(folder))
        except OSError:
            listing.unreadable.append(folder)
            continue
        for entry in entries:
            try:
                status = entry.stat()
            except OSError:
                listing.unreadable.append(entry.path)
                continue
            if stat.S_ISDIR(status.st_mode) and not entry.name.startswith("."):
                pending.append((entry.path, f"{prefix}{entry.name}/", ancestors | {identity}))
            elif stat.S_ISREG(status.st_mode):
                listing.files.append(
                    InputFile(entry.path, prefix + entry.name, status.st_size, str(status.st_mtime_ns))
                )


class Blob:
    """A file's content, decompressed if it was gzipped. `cut` says that the compressed stream ended early."""

    def __init__(self, stream: IO[bytes], name: str, cut: bool = False) -> None:
        self._stream = stream
        self.name = name
        self.cut = cut
        self.size = stream.seek(0, os.SEEK_END)

    def read(self, offset: int, count: int) -> bytes:
        self._stream.seek(offset)
        data = self._stream.read(count := max(0, min(count, self.size - offset)))
        if len(data) < count:
            raise DamageError("it shrank while it was being read")
        return data

    def read_all(self) -> bytes:
        if self.cut:
            raise DamageError("its gzip stream is cut short")
        if self.size > limits.MAX_MESSAGE_BYTES:
            raise LimitError("it is over the limit of 2 GiB for this format")
        return self.read(0, self.size)


def read_head(location: str) -> bytes:
    """The first bytes of a file's content, which is enough to recognise it."""
    with _open(location) as stream:
        head: bytes = stream.read(HEAD_BYTES)
    if not head.startswith(_GZIP_MAGIC):
        return head
    try:
        return zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
    except zlib.error as error:
        raise DamageError("its gzip stream cannot be decompressed") from error


@contextmanager
def open_blob(location: str) -> Iterator[Blob]:
    with ExitStack() as stack:
        stream = stack.enter_context(_open(location))
        cut = False
        if stream.read(2) == _GZIP_MAGIC:
            import tempfile

            # On disk, so that a large profile needs no more memory for having been compressed.
            plain = stack.enter_context(tempfile.SpooledTemporaryFile(16 * _COPY_BYTES))
            cut = _decompress(stream, plain)
            stream = plain
        yield Blob(stream, location, cut)


def _decompress(packed: IO[bytes], plain: IO[bytes]) -> bool:
    """Returns whether the stream was cut."""
    packed.seek(0)
    reader = gzip.GzipFile(fileobj=packed)
    written = 0
    try:
        while block := reader.read1(_COPY_BYTES):
            written += plain.write(block)
            if written > limits.MAX_DECOMPRESSED_BYTES:
                raise LimitError(f"it decompresses to over the limit of {limits.MAX_DECOMPRESSED_BYTES >> 30} GiB")
            if written > max(limits.RATIO_GRACE_BYTES, limits.MAX_COMPRESSION_RATIO * packed.tell()):
                raise LimitError(
                    f"it decompresses to over the limit of {limits.MAX_COMPRESSION_RATIO} times its size; "
                    "if it is a real profile, gunzip it first"
                )
    except EOFError:
        return True
    except (zlib.error, gzip.BadGzipFile) as error:
        raise DamageError(f"its gzip stream is corrupt ({error})") from error
    return False


@contextmanager
def _open(location: str) -> Iterator[Any]:
    if remote.is_url(location):
        with remote.open_file(location) as stream:
            yield stream
        return
    try:
        with Path(location).open("rb") as stream:
            yield stream
    except OSError as error:
        raise _unreadable(location, error) from error


def _unreadable(location: str, error: Exception) -> TraceError:
    return TraceError(f"{location}: cannot be read ({getattr(error, 'strerror', None) or error})")
