"""Report files. A mistaken path destroys no data, and a failed write leaves only whole rows."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchpy.errors import InputError, quoted


class ReportFile:
    """An unbuffered output file. Its old contents stay until `clear` is called."""

    def __init__(self, option: str, path: str) -> None:
        self.option, self._path = option, path
        self._is_new = not os.path.lexists(path)
        self._size, self._tail = 0, b""
        with self._as_input_error():
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        self._status = os.fstat(self._descriptor)
        self.is_regular = stat.S_ISREG(self._status.st_mode)

    def is_at(self, path: str) -> bool:
        with suppress(OSError):
            return self.is_regular and os.path.samestat(self._status, Path(path).stat())
        return False

    def clear(self) -> None:
        self._is_new = False
        if self.is_regular:
            with self._as_input_error():
                os.ftruncate(self._descriptor, 0)

    def append(self, text: str, tail: str = "") -> None:
        """Append text in one write.

        `tail` is written after the text, and the next append overwrites it. Only regular files
        support a tail.
        """
        data, ending = (each.encode(errors="backslashreplace") for each in (text, tail))
        with self._as_input_error():
            try:
                self._write_at_end(data + ending)
            except OSError:
                with suppress(OSError):
                    self._write_at_end(self._tail)
                raise
        self._size, self._tail = self._size + len(data), ending

    def overwrite_start(self, text: str) -> None:
        with self._as_input_error():
            os.pwrite(self._descriptor, text.encode(), 0)

    def close(self) -> None:
        if self._is_new:
            Path(self._path).unlink(missing_ok=True)
        with self._as_input_error():
            os.close(self._descriptor)

    def error(self, cause: str) -> InputError:
        return InputError(f"--{self.option}={quoted(self._path)}: {cause}")

    def _write_at_end(self, data: bytes) -> None:
        if self.is_regular:
            os.lseek(self._descriptor, self._size, os.SEEK_SET)
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]
        if self.is_regular:
            os.ftruncate(self._descriptor, self._size + len(data))

    @contextmanager
    def _as_input_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.error(f"cannot write the report: {error.strerror}") from error


@contextmanager
def report_files(
    paths: Mapping[str, str], inputs: Iterable[str]
) -> Iterator[dict[str, ReportFile]]:
    """Open and empty a file for each option that has a path. Refuse to overwrite any `inputs`."""
    files: dict[str, ReportFile] = {}
    taken = dict.fromkeys(inputs, "this file is an input")
    with ExitStack() as stack:
        for option in filter(paths.get, paths):
            file = files[option] = ReportFile(option, paths[option])
            stack.callback(file.close)
            for path in filter(file.is_at, taken):
                raise file.error(taken[path])
            taken[paths[option]] = f"--{option} writes this file too"
        for file in files.values():
            file.clear()
        yield files
