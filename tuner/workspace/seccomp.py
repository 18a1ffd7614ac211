"""Stops a process at each system call that may change a file, until another process has answered."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path

from tuner.workspace import linux


class Change(Enum):
    CONTENTS = "contents"  # of the file that the path leads to, or its attributes
    NAME = "name"  # a new entry of a folder
    FOLDER = "folder"  # a new folder
    REMOVAL = "removal"
    RENAME = "rename"
    ENTER = "enter"  # nothing yet, but later paths are relative to this folder


@dataclass(frozen=True)
class Call:
    change: Change
    paths: list[str]  # absolute, and not normalized
    flags: int  # of `open`


@dataclass(frozen=True)
class _Signature:
    numbers: tuple[int | None, int | None]  # on x86_64 and on aarch64
    change: Change
    paths: tuple[tuple[int | None, int], ...]  # the positions of each path's folder descriptor and text
    flags: int | None = None


_FIRST, _AT = ((None, 0),), ((0, 1),)
_SIGNATURES = {
    "open": _Signature((2, None), Change.CONTENTS, _FIRST, flags=1),
    "openat": _Signature((257, 56), Change.CONTENTS, _AT, flags=2),
    "creat": _Signature((85, None), Change.CONTENTS, _FIRST),
    "truncate": _Signature((76, 45), Change.CONTENTS, _FIRST),
    "chmod": _Signature((90, None), Change.CONTENTS, _FIRST),
    "fchmodat": _Signature((268, 53), Change.CONTENTS, _AT),
    "fchmodat2": _Signature((452, 452), Change.CONTENTS, _AT),
    "chown": _Signature((92, None), Change.CONTENTS, _FIRST),
    "fchownat": _Signature((260, 54), Change.CONTENTS, _AT),
    "utimensat": _Signature((280, 88), Change.CONTENTS, _AT),
    "setxattr": _Signature((188, 5), Change.CONTENTS, _FIRST),
    "link": _Signature((86, None), Change.NAME, ((None, 1),)),
    "linkat": _Signature((265, 37), Change.NAME, ((2, 3),)),
    "symlink": _Signature((88, None), Change.NAME, ((None, 1),)),
    "symlinkat": _Signature((266, 36), Change.NAME, ((1, 2),)),
    "mknodat": _Signature((259, 33), Change.NAME, _AT),
    "mkdir": _Signature((83, None), Change.FOLDER, _FIRST),
    "mkdirat": _Signature((258, 34), Change.FOLDER, _AT),
    "rmdir": _Signature((84, None), Change.REMOVAL, _FIRST),
    "unlink": _Signature((87, None), Change.REMOVAL, _FIRST),
    "unlinkat": _Signature((263, 35), Change.REMOVAL, _AT),
    "rename": _Signature((82, None), Change.RENAME, ((None, 0), (None, 1))),
    "renameat": _Signature((264, 38), Change.RENAME, ((0, 1), (2, 3))),
    "renameat2": _Signature((316, 276), Change.RENAME, ((0, 1), (2, 3))),
    "chdir": _Signature((80, 49), Change.ENTER, _FIRST),
}
# Of each: its place in `_Signature.numbers`, its name in a filter, and the number of seccomp itself.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_OPENAT2 = 437  # a filter cannot read its flags. Programs that are refused it use `openat`
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
# Without the second flag, older kernels slow the process down with defences against speculation.
_NEW_LISTENER, _ALLOW_SPECULATION, _WAIT_KILLABLE = 8, 4, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CURRENT_FOLDER, _MAX_PATH_BYTES = -100, 4096


def install() -> int | None:
    """Filter this thread and its descendants, and return the descriptor for `answer`, or None if that cannot
    be done here. An ancestor must answer, since no other process may read this one's memory.
    """
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    version = tuple(int(part) for part in platform.release().partition("-")[0].split(".")[:2])
    if platform.machine() not in _ARCHITECTURES or (scope.exists() and int(scope.read_text()) > 1):
        return None
    if version < (5, 5):  # it could not let a call go on
        return None
    _, architecture, seccomp = _ARCHITECTURES[platform.machine()]
    code = ctypes.create_string_buffer(instructions := _filter(architecture))
    program = struct.pack("HP", len(instructions) // 8, ctypes.addressof(code))
    flags = _NEW_LISTENER | _ALLOW_SPECULATION | (_WAIT_KILLABLE if version >= (5, 19) else 0)
    with suppress(OSError):
        linux.call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        return linux.call("syscall", seccomp, _SET_FILTER, flags, program)
    return None


def answer(listener: int, prepare: Callable[[Call], bool]) -> None:
    """Answer one call. `listener` must have polled as readable, or this blocks.

    `prepare` returns True if it has done the call's work itself. An OSError from it is the call's error.
    """
    notification = ctypes.create_string_buffer(_NOTIFICATION.size)
    with suppress(FileNotFoundError, InterruptedError):  # a signal has reached the caller, or this process
        linux.call("ioctl", listener, _RECEIVE, notification)
        identity, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification.raw)
        try:
            error, is_done = 0, prepare(_read_call(thread, _by_number()[number], arguments))
        except OSError as refusal:
            error, is_done = refusal.errno or errno.EIO, True
        _respond(listener, _RESPONSE.pack(identity, 0, -error, 0 if is_done else _CONTINUE))


def _respond(listener: int, response: bytes) -> None:
    """The caller would wait for ever for an answer that a signal had cut off."""
    while True:
        with suppress(InterruptedError):
            linux.call("ioctl", listener, _SEND, response)
            return


def _read_call(thread: int, signature: _Signature, arguments: list[int]) -> Call:
    paths = []
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
        for folder, text in signature.paths:
            if not 0 < arguments[text] < 2**63:  # the call is about a descriptor, or will fail
                continue
            path = os.fsdecode(
                os.pread(memory.fileno(), _MAX_PATH_BYTES, arguments[text]).partition(b"\0")[0]
            )
            start = _CURRENT_FOLDER if folder is None else ctypes.c_int(arguments[folder]).value
            if path and not path.startswith("/"):
                link = Path(f"/proc/{thread}", "cwd" if start == _CURRENT_FOLDER else f"fd/{start}")
                path = f"{link.readlink()}/{path}"
            paths += [path] if path else []
    return Call(signature.change, paths, 0 if signature.flags is None else arguments[signature.flags])


@cache
def _by_number() -> dict[int, _Signature]:
    place = _ARCHITECTURES[platform.machine()][0]
    return {number: each for each in _SIGNATURES.values() if (number := each.numbers[place]) is not None}


def _filter(architecture: int) -> bytes:
    """Each instruction has a code, how many to skip if a test holds and if it does not, and a value."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    program += [(_JUMP_IF_EQUAL, 0, 1, _OPENAT2), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for number, signature in _by_number().items():
        case = [notify]
        if signature.flags is not None:
            case = [(_LOAD, 0, 0, 16 + 8 * signature.flags), (_JUMP_IF_ANY, 0, 1, _WRITING), notify, allow]
        program += [(_JUMP_IF_EQUAL, 0, len(case), number), *case]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, allow])
