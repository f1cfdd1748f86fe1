"""A connection to the agent on one device. All device logic is the runner's own."""

import collections
import functools
import getpass
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Protocol, TypeVar

from edgepack.config.options import SshOptions
from edgepack.remote.endpoint import LOCAL, Endpoint
from edgepack.remote.errors import ConnectionLostError
from edgepack.remote.process import SUDO_PASSWORD_VARIABLE, LocalProcess, Process
from edgepack.remote.prompts import Prompts
from edgepack.runner.base.errors import EdgepackError, SudoPasswordError
from edgepack.runner.base.events import NoAnswerError, await_answer
from edgepack.runner.base.files import digest
from edgepack.runner.base.log import log
from edgepack.runner.base.records import read_result
from edgepack.runner.commands.agent import encode_request
from edgepack.runner.commands.requests import Offer, Probe, Receive, Session
from edgepack.runner.device.facts import DeviceFacts
from edgepack.runner.device.store import Upload
from edgepack.runner.format.archive import PACKAGE, runner_zipapp
from edgepack.runner.format.pieces import PIECE_BYTES

ResultT = TypeVar("ResultT", covariant=True)

_GREETING = "edgepack is listening"
_GREETING_SECONDS = 30.0
# The runner comes first on standard input, into a file with no name: looking leaves no trace,
# and works on a full disk. A random.py in the working folder must not stand in for Python's own.
_BOOTSTRAP = (
    "import sys; sys.path[:] = filter(None, sys.path); import os, tempfile; "
    # In two parts, since a shell that echoes its command must not seem to greet.
    f'os.write(1, b"{_GREETING[:4]}" + b"{_GREETING[4:]}\\n"); '
    'f = tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None); '
    "f.write(sys.stdin.buffer.read(int(sys.argv.pop(1)))); f.flush(); "
    'sys.path.insert(0, "/proc/%d/fd/%d" % (os.getpid(), f.fileno())); '
    f"from {PACKAGE}.commands.main import main; main()"
)
_FIND_PYTHON = (
    'case $1 in "~/"*) given=$HOME/${1#??};; *) given=$1;; esac; shift; '
    'for python in "${given:-python3}" "${given:-/usr/bin/python3}" '
    '"${given:-/usr/local/bin/python3}"; do '
    'command -v "$python" >/dev/null && LC_ALL=C.UTF-8 exec "$python" "$@"; done; '
    'echo "There is no ${given:-python3}. Name its Python 3.6 or later with --python." >&2'
)
_QUOTED_LINES = 3
_PROGRESS_BYTES = 1 << 20

_runner = functools.cache(runner_zipapp)


class Request(Protocol[ResultT]):
    """One of the records in runner/commands/requests.py."""

    def run(self, session: Session) -> ResultT: ...


class Device:
    def __init__(self, endpoint: Endpoint, options: SshOptions, prompts: Prompts) -> None:
        self.endpoint = endpoint
        self.name = endpoint.name
        # The Python that the user has named, if any.
        self.python = options.python or endpoint.python
        self.sent_bytes = 0
        # What the uploads so far have set out to send.
        self.upload_bytes = 0
        self._prompts = prompts
        self._password = os.environ.get(SUDO_PASSWORD_VARIABLE)
        self._has_answered = False
        self._unsent = _runner()
        self._process = self._start_agent(options)

    def ask(self, request: Request[ResultT]) -> ResultT:
        """Run a request on the device. If it needs a sudo password, ask the user for that."""
        try:
            return self._exchange(request)
        except SudoPasswordError:
            self._password = self._prompts.secret(f"sudo password on {self.name}: ")
            if self._password is None:
                raise
        return self._exchange(request)

    def probe(self, gpu: bool = True, thorough: bool = False) -> DeviceFacts:
        return self.ask(Probe(self.python, gpu, thorough))

    def upload(self, sizes: Mapping[str, int], read: Callable[[str], bytes]) -> None:
        total = sum(sizes.values())
        self.upload_bytes += total

        def pieces() -> Iterator[bytes]:
            sent = 0
            for name, size in sizes.items():
                if sent // _PROGRESS_BYTES < (sent + size) // _PROGRESS_BYTES:
                    log.info("Uploading: %.1f of %.1f MB", sent / 1e6, total / 1e6)
                yield read(name)
                sent += size
                self.sent_bytes += size

        if sizes:
            self._exchange(Receive(list(sizes.items())), pieces())

    def upload_file(self, content: bytes) -> Upload:
        """Send a wheel or an engine, and return the pieces by which the device knows it."""
        starts = range(0, len(content), PIECE_BYTES)
        pieces = [content[start : start + PIECE_BYTES] for start in starts]
        upload = [(digest(piece), len(piece)) for piece in pieces]
        by_name = {name: piece for (name, _), piece in zip(upload, pieces, strict=True)}
        missing = self.ask(Offer(dict(upload)))
        self.upload({name: len(by_name[name]) for name in missing}, by_name.__getitem__)
        return upload

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.close()

    def _start_agent(self, options: SshOptions) -> Process:
        is_local = self.endpoint.address == LOCAL
        python = self.python or (sys.executable if is_local else "")
        command = ["sh", "-c", _FIND_PYTHON, "sh", python, "-c", _BOOTSTRAP, str(len(_runner()))]
        command += ["agent", f"--who={getpass.getuser()}@{socket.gethostname()}"]
        if options.root:
            command.append(f"--root={options.root}")
        if is_local:
            return LocalProcess(command)
        from edgepack.remote.ssh import SshProcess  # paramiko is slow to import

        return SshProcess(self.endpoint, command, options.ssh_config, self._prompts)

    def _exchange(self, request: Request[ResultT], payload: Iterable[bytes] = ()) -> ResultT:
        try:
            if self._unsent:
                self._await_greeting()
            self._process.send(self._unsent + encode_request(request, self._password))
            self._unsent = b""
            for data in payload:
                self._process.send(data)
            answer = await_answer(self._process.output)
        except (NoAnswerError, OSError):
            raise self._no_answer_error() from None
        self._has_answered = True
        return read_result(request.run, answer)

    def _await_greeting(self) -> None:
        """Whatever else the login has started must not be fed the runner as its commands."""
        said: collections.deque[bytes] = collections.deque(maxlen=_QUOTED_LINES)
        deadline = time.monotonic() + _GREETING_SECONDS
        timer = threading.Timer(_GREETING_SECONDS, self._process.interrupt)
        timer.start()
        try:
            for line in self._process.output:
                if _GREETING.encode() in line:
                    return
                said.append(line)
        finally:
            timer.cancel()
        is_late = time.monotonic() >= deadline
        if not (is_late or self._process.has_exited()):
            raise NoAnswerError
        cause = f": nothing has answered for {_GREETING_SECONDS:.0f} s" if is_late else ""
        said_first = b"".join(said).decode(errors="replace")
        raise self._failure_to_start(said_first + self._process.error_output(), cause)

    def _no_answer_error(self) -> EdgepackError:
        output = self._process.error_output()
        if output.strip() and not self._has_answered:
            return self._failure_to_start(output)
        return ConnectionLostError(
            f"The connection to {self.name} was lost.",
            "The device goes on serving, and finishes what it has begun. Run the command again.",
            _traceback_in(output),
        )

    def _failure_to_start(self, output: str, cause: str = "") -> EdgepackError:
        last_lines = "\n".join(output.strip().splitlines()[-_QUOTED_LINES:])
        return EdgepackError(
            f"Cannot start the runner on {self.name}{cause}.",
            (f"It said: {last_lines}\n" if last_lines else "")
            + "`ssh HOST python3 -V` must show 3.6 or later; --python names another. Check the "
            "account's shell, a ForceCommand, and that .bashrc starts no other shell.",
            _traceback_in(output),
        )


def _traceback_in(output: str) -> dict[str, str] | None:
    return {"traceback": output} if "Traceback" in output else None
