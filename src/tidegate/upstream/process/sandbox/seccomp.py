"""The seccomp filter, which closes the ways out that namespaces leave open.

A Unix socket can be reached through any mount that holds it, even a read-only one, so the server may make none but
connected pairs.
"""

import errno
import platform
import socket
import struct
from typing import NamedTuple


class _Architecture(NamedTuple):
    audit_arch: int
    socket: int
    socketpair: int
    keyring_calls: tuple[int, ...]


ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, socket=41, socketpair=53, keyring_calls=(248, 249, 250)),
    "aarch64": _Architecture(0xC00000B7, socket=198, socketpair=199, keyring_calls=(217, 218, 219)),
}
_IO_URING_SETUP = 425  # A ring makes sockets without calling `socket`.
_X32_CALLS = 0x40000000
_SOCKET_TYPE_BITS = 0xF

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_SYSCALL_NUMBER, _ARCH, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM


def seccomp_filter() -> bytes:
    """Return the filter for this machine's architecture, as a compiled BPF program."""
    machine = ARCHITECTURES[platform.machine()]
    allow, deny = [_instruction(_RETURN, _ALLOW)], [_instruction(_RETURN, _DENY)]

    def only(*values: int) -> list[bytes]:
        return [step for value in values for step in _when(_IF_EQUAL, value, allow)] + deny

    family = [_instruction(_LOAD, _FIRST_ARGUMENT)]
    family += only(socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
    # One of a pair of datagram sockets can still send to any address.
    kind = [_instruction(_LOAD, _SECOND_ARGUMENT), _instruction(_AND, _SOCKET_TYPE_BITS)]
    kind += only(socket.SOCK_STREAM, socket.SOCK_SEQPACKET)

    calls = [_instruction(_LOAD, _SYSCALL_NUMBER), *_when(_IF_AT_LEAST, _X32_CALLS, deny)]
    calls += _when(_IF_EQUAL, machine.socket, family) + _when(_IF_EQUAL, machine.socketpair, kind)
    for call in (*machine.keyring_calls, _IO_URING_SETUP):
        calls += _when(_IF_EQUAL, call, deny)
    native = _when(_IF_EQUAL, machine.audit_arch, calls + allow)
    return b"".join([_instruction(_LOAD, _ARCH), *native, *deny])


def _when(test: int, value: int, instructions: list[bytes]) -> list[bytes]:
    return [_instruction(test, value, skipped_if_not=len(instructions)), *instructions]


def _instruction(code: int, value: int, skipped_if_not: int = 0) -> bytes:
    return struct.pack("=HBBI", code, 0, skipped_if_not, value)
