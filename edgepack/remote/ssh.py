"""SSH through fabric, by the user's own ssh_config, agent and known_hosts."""

import contextlib
import functools
import getpass
import logging
import re
import shlex
import socket
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import fabric
import paramiko

from edgepack.remote.endpoint import Endpoint, Login
from edgepack.remote.errors import LoginRefusedError, UnreachableError
from edgepack.remote.host_keys import KnownHosts
from edgepack.remote.identities import Identities
from edgepack.remote.prompts import Prompts
from edgepack.remote.ssh_config import settings_for
from edgepack.runner.base.errors import EdgepackError

_HOST = re.compile(
    r"(?:ssh://)?(?:(?P<user>\S+)@)?(?:\[(?P<ipv6>[\w:.%-]+)\]|(?P<name>\w[\w.-]*))(?::(?P<port>\d{1,5}))?"
)
_CONNECT_SECONDS, _KEEPALIVE_SECONDS, _DEAD_LINK_SECONDS = 15, 10, 60
_MOST_JUMPS = 8
_PASSWORD_PROMPTS = 3
_PACKET_BYTES = 32_000

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class SshProcess:
    """A command on another machine, with its input and output."""

    def __init__(
        self, endpoint: Endpoint, command: Sequence[str], config: Path | None, prompts: Prompts
    ) -> None:
        self._open = contextlib.ExitStack()
        self._config, self._prompts = config, prompts
        try:
            self._channel = self._connect(endpoint.address, endpoint.login).create_session()
            self._channel.exec_command(shlex.join(command))
        except BaseException as error:
            self.close()
            if isinstance(error, paramiko.SSHException | EOFError):
                raise EdgepackError(
                    f"{endpoint.address} refuses to run a command: {error}.",
                    "Check that `ssh HOST true` works, and that the account has a shell.",
                ) from None
            raise
        self.output = self._channel.makefile("rb", 1 << 16)

    def send(self, data: bytes) -> None:
        try:
            # Given more, paramiko copies all that is left after each packet.
            for start in range(0, len(data), _PACKET_BYTES):
                self._channel.sendall(data[start : start + _PACKET_BYTES])
        except (EOFError, paramiko.SSHException) as error:
            raise BrokenPipeError from error

    def error_output(self) -> str:
        self._channel.settimeout(1)
        with contextlib.suppress(OSError):
            return str(self._channel.makefile_stderr("rb").read().decode(errors="replace"))
        return ""

    def has_exited(self) -> bool:
        # Without a status, it is the link that has ended.
        return bool(self._channel.status_event.wait(1)) and self._channel.exit_status >= 0

    def interrupt(self) -> None:
        with contextlib.suppress(EOFError):  # the link may have gone first
            self._channel.close()

    def close(self) -> None:
        self._open.close()

    def _connect(self, text: str, login: Login, through: Any = None, depth: int = 0) -> Any:
        """Return fabric's connection to `text`, made `through` that to a jump host."""
        parts = _HOST.fullmatch(text)
        if not parts or int(parts["port"] or 22) > 65535 or depth > _MOST_JUMPS:
            raise EdgepackError(
                f"'{text}' is not a host that can be reached.",
                "Write [user@]host[:port], an ssh_config alias, or local.",
            )
        settings = settings_for(
            parts["ipv6"] or parts["name"],
            self._config,
            user=parts["user"] or login.user,
            port=parts["port"] or login.port,
        )
        user = settings.get("user") or getpass.getuser()
        host, port = settings["hostname"], int(settings.get("port", 22))
        if through is None and settings.get("proxyjump", "none").lower() != "none":
            for hop in settings["proxyjump"].split(","):
                through = self._connect(hop.strip(), Login(), through, depth + 1)
        keys = KnownHosts(host, port, settings, self._prompts)
        identities = Identities([login.key_file, *settings.get("identityfile", [])], settings)
        files = identities.files
        arguments = {
            "key_filename": [str(file) for file in files if file.is_file()],
            "look_for_keys": not files,
            "banner_timeout": 2 * _CONNECT_SECONDS,
            "transport_factory": functools.partial(_Transport, keys),
        }

        def attempt(**credentials: str) -> Any:
            proxy = None if through else settings.get("proxycommand")
            link = {"sock": self._start_proxy(proxy)} if proxy else {}
            connection = fabric.Connection(
                host, user, port, fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
                gateway=through or False,
                connect_timeout=int(settings.get("connecttimeout", _CONNECT_SECONDS)),
                connect_kwargs={**arguments, **link, **credentials},
            )  # fmt: skip
            connection.client.set_missing_host_key_policy(keys)
            connection.client._agent = identities.agent()  # noqa: SLF001
            self._open.callback(connection.client.close)
            self._log_in(connection, keys)
            return connection

        may_ask = settings.get("batchmode", "no").lower() != "yes"
        return self._try_logins(attempt, f"{user}@{host}", identities, may_ask)

    def _try_logins(
        self, attempt: Callable[..., Any], who: str, identities: Identities, may_ask: bool
    ) -> Any:
        """Keys first, and then what the user types, as often as OpenSSH asks."""
        try:
            return attempt()
        except LoginRefusedError as error:
            refusal, locked = error, identities.locked_file()
        question = f"Password for {who}: "
        if locked:
            question = f"Passphrase for {locked}, or password for {who}: "
            hint = f"The key {locked} is locked. Unlock it with ssh-add, or type its passphrase."
            refusal = LoginRefusedError(refusal.message, hint)
        password = None
        for _ in range(_PASSWORD_PROMPTS if may_ask else 0):
            password = self._prompts.secret(question, wrong=password)
            if password is None:
                break
            with contextlib.suppress(LoginRefusedError):
                return attempt(password=password)
        raise refusal

    def _start_proxy(self, command: str) -> socket.socket:
        """paramiko's own proxy uses no shell, and does not notice when the command ends."""
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                f"exec {command}",
                shell=True,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
            )
        self._open.enter_context(process)
        self._open.callback(process.kill)
        return self._open.enter_context(ours)

    def _log_in(self, connection: Any, keys: KnownHosts) -> None:
        place = f"{connection.host}:{connection.port}"
        try:
            connection.open()
        except (OSError, EOFError, ValueError, paramiko.SSHException) as error:
            transport = connection.client.get_transport()
            is_incompatible = isinstance(error, paramiko.ssh_exception.IncompatiblePeer)
            if is_incompatible and "host key" in str(error):
                raise keys.changed("of another type") from None
            # paramiko raises whatever its last key did, so the stage that was reached tells more.
            if transport and transport.initial_kex_done:
                raise LoginRefusedError(
                    f"{place} refused the login of {connection.user}.",
                    "Check the user name, and give the device your key with ssh-copy-id.",
                ) from None
            causes = list(getattr(error, "errors", {}).values()) or [error]
            cause = (
                getattr(causes[0], "strerror", None)
                or str(causes[0])
                or "the connection was closed"
            )
            raise UnreachableError(
                f"Cannot reach {place}: {cause.rstrip('.')}.",
                "Check that it is on, and that `ssh` reaches it.",
            ) from None
        connection.transport.set_keepalive(_KEEPALIVE_SECONDS)
        link = connection.transport.sock
        if isinstance(link, socket.socket) and link.family != socket.AF_UNIX:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                link.setsockopt(
                    socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAD_LINK_SECONDS * 1000
                )


class _Transport(paramiko.Transport):
    def __init__(self, keys: KnownHosts, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._known_hosts = keys
        # AES-GCM comes first, as it needs no separate pass to sign each packet.
        security = self.get_security_options()
        security.ciphers = sorted(security.ciphers, key=lambda name: "gcm" not in name)

    @property
    def preferred_keys(self) -> list[str]:
        """paramiko's own order puts every certificate after every plain key."""
        return self._known_hosts.algorithms(super().preferred_keys)
