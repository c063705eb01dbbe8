"""Report files. A mistaken path destroys no data, and a failed write leaves only whole rows."""

import fcntl
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchpy.errors import InputError, quoted


class ReportFile:
    """An unbuffered output file. Its old contents stay until the first `append`."""

    def __init__(self, option: str, path: str) -> None:
        self.option, self.path, self._name = option, Path(path), path
        self._is_new = not os.path.lexists(path)
        self._size, self._tail = 0, b""
        with self._as_input_error():
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        self._status = os.fstat(self._descriptor)
        # Whether it is a regular file that this report has to itself, and so may rewrite.
        self.is_regular = stat.S_ISREG(self._status.st_mode)
        if self.is_regular and (stream := self._standard_stream()):
            # With a position of its own, the report and the printed lines would overwrite each
            # other.
            os.dup2(stream, self._descriptor, inheritable=False)
            self.is_regular = False

    def is_at(self, path: str) -> bool:
        with suppress(OSError):
            is_same = os.path.samestat(self._status, Path(path).stat())
            return is_same and stat.S_ISREG(self._status.st_mode)
        return False

    def lock(self) -> None:
        """Keep other runs out until the file is closed."""
        if not self.is_regular:
            return
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._is_new = False
            raise self.error("another run is writing this file; give each run its own") from None
        except OSError:  # Some network file systems have no locks.
            pass

    def append(self, text: str, tail: str = "") -> None:
        """Append text in one write.

        `tail` is written after the text, and the next append overwrites it. Only regular files
        support a tail.
        """
        self._is_new = False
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
            self.path.unlink(missing_ok=True)
        with self._as_input_error():
            os.close(self._descriptor)

    def error(self, cause: str) -> InputError:
        return InputError(f"--{self.option}={quoted(self._name)}: {cause}")

    def _standard_stream(self) -> int | None:
        """Return the descriptor of stdout or stderr, if that is redirected to this file."""
        for stream in (each for each in (1, 2) if each != self._descriptor):
            with suppress(OSError):
                if os.path.samestat(self._status, os.fstat(stream)):
                    return stream
        return None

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
    paths: Mapping[str, str], inputs: Iterable[str], empties: bool = True
) -> Iterator[dict[str, ReportFile]]:
    """Open a file for each option that has a path. Refuse to overwrite any `inputs`."""
    files: dict[str, ReportFile] = {}
    taken = dict.fromkeys(inputs, "this file is an input")
    with ExitStack() as stack:
        for option in filter(paths.get, paths):
            file = files[option] = ReportFile(option, paths[option])
            stack.callback(file.close)
            for path in filter(file.is_at, taken):
                raise file.error(taken[path])
            file.lock()
            taken[paths[option]] = f"--{option} writes this file too"
        for file in files.values() if empties else ():
            file.append("")
        yield files
