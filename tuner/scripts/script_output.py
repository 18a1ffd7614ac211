"""Copies a script's output to the trial's log, and passes its lines on to be read for metrics."""

import codecs
import os
import select
import signal
import sys
import time
from contextlib import suppress

from tuner.reporting import reports
from tuner.scripts.script_metrics import ScriptMetrics

_MAX_LINE_LENGTH = 2**20
_STDERR_TAIL_LENGTH = 8000


class ScriptOutput:
    """`stdout` and `stderr` are the reading ends of the script's pipes, and must not block."""

    def __init__(self, stdout: int, stderr: int, metrics: ScriptMetrics) -> None:
        self.errors = ""  # the end of its standard error
        self.is_reporting = True
        self._stdout, self._stderr, self._metrics = stdout, stderr, metrics
        self._decoders = {each: codecs.getincrementaldecoder("utf-8")("replace") for each in (stdout, stderr)}
        self._partial_line = self._partial_error = ""
        self._logged_length = 0  # how much of the partial line is already in the log

    def follow(self, script: int, seconds: float | None = None) -> None:
        """Return when the process `script` has exited and its output has been read, or after `seconds`.

        This does not wait for end of file, because a child of the script may keep the pipes open.
        """
        deadline = seconds and time.monotonic() + seconds
        wake, waker = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(waker)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            with suppress(BlockingIOError):
                os.read(wake, 4096)
            has_ended = os.waitid(os.P_PID, script, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            errors = self._read(self._stderr)  # first, so that it follows all earlier output
            self._feed(self._read(self._stdout))
            self._feed_errors(errors, is_last=bool(has_ended))
            left = deadline and max(0, deadline - time.monotonic())
            if has_ended or left == 0:
                self._feed("\n" if self._partial_line else "")
                return
            if self.is_reporting:
                left = self._metrics.release_when_due()
            select.select([*self._decoders, wake], [], [], left)

    def _read(self, stream: int) -> str:
        with suppress(BlockingIOError):
            return self._decoders[stream].decode(os.read(stream, 2**20))  # more than a pipe holds
        return ""

    def _feed(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        unlogged = []
        for line in lines:
            printed, mark, message = line.partition(reports.REPORT_PREFIX)
            if not message.startswith(("{", '["')):
                printed, mark = line, ""
            unlogged.append(printed[self._logged_length :] + ("" if mark else "\n"))
            self._logged_length = 0
            if self.is_reporting and (mark or self._metrics.may_be_in(printed)):
                sys.stdout.write("".join(unlogged))  # the log has a line before the trial waits at its rung
                unlogged.clear()
                self._metrics.read_message(message) if mark else self._metrics.read_line(printed)
        shown = self._partial_line.partition(reports.REPORT_PREFIX)[0]  # such as a progress bar
        sys.stdout.write("".join(unlogged) + shown[self._logged_length :])
        self._logged_length = len(shown)
        if len(self._partial_line) > _MAX_LINE_LENGTH:
            self._partial_line, self._logged_length = "", 0

    def _feed_errors(self, text: str, *, is_last: bool) -> None:
        sys.stderr.write(text)
        self.errors = self._metrics.masker.text(self.errors + text)[-_STDERR_TAIL_LENGTH:]
        *lines, rest = (self._partial_error + text + "\n" * is_last).split("\n")
        self._partial_error = rest[-_STDERR_TAIL_LENGTH:]
        for line in lines if self.is_reporting else ():
            self._metrics.read_error_line(line)
