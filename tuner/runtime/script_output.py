"""Copies a script's output to the trial's log, and reports the metrics in it."""

import codecs
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from tuner.metrics import Metrics
from tuner.runtime import reports
from tuner.runtime.metric_parser import MetricParser, visible

_MAX_LINE_LENGTH = 2**20
_MAX_QUOTED_LENGTH = 150
_STDERR_TAIL_LENGTH = 8000


class ScriptOutput:
    """`stdout` and `stderr` are the reading ends of the script's pipes, and must not block."""

    def __init__(
        self, stdout: int, stderr: int, report: Callable[[Metrics], None], metric: str | None
    ) -> None:
        self.names: set[str] = set()
        self.saw_metric = False
        self.errors = ""  # the end of its standard error
        self.is_reporting = True
        self._stdout, self._stderr = stdout, stderr
        self._decoders = {each: codecs.getincrementaldecoder("utf-8")("replace") for each in (stdout, stderr)}
        self._report, self._metric = report, metric
        self._parser = MetricParser(metric)
        self._partial_line = ""
        self._logged_length = 0  # how much of the partial line is already in the log
        self._unread: str | None = None
        self._calls_report = False

    @property
    def unread_line(self) -> str | None:
        """The first line that seems to give the sweep's metric, and could not be read.

        Its numbers are replaced by #, so that it is the same in all trials. What a script that calls
        `tuner.report` prints is taken to be for people.
        """
        if self._unread is None or self._calls_report:
            return None
        return re.sub(r"\b\d[\d.]*(e[-+]?\d+)?", "#", " ".join(self._unread.split()))[:_MAX_QUOTED_LENGTH]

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
            self._feed(self._read(self._stdout))
            sys.stderr.write(errors := self._read(self._stderr))
            self.errors = (self.errors + errors)[-_STDERR_TAIL_LENGTH:]
            left = deadline and max(0, deadline - time.monotonic())
            if has_ended or left == 0:
                self._feed("\n" if self._partial_line else "")
                return
            select.select([*self._decoders, wake], [], [], left)

    def _read(self, stream: int) -> str:
        with suppress(BlockingIOError):
            return self._decoders[stream].decode(os.read(stream, 2**20))  # more than a pipe holds
        return ""

    def _feed(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        unlogged = []
        for line in lines:
            printed, mark, reported = line.partition(reports.REPORT_PREFIX + "{")
            unlogged.append(printed[self._logged_length :] + ("" if mark else "\n"))
            self._logged_length = 0
            self._calls_report |= bool(mark)
            if self.is_reporting and (metrics := self._metrics_in("{" + reported if mark else printed)):
                sys.stdout.write("".join(unlogged))
                unlogged.clear()
                self._report(metrics)
        shown = self._partial_line.partition(reports.REPORT_PREFIX)[0]  # such as a progress bar
        sys.stdout.write("".join(unlogged) + shown[self._logged_length :])
        self._logged_length = len(shown)
        if len(self._partial_line) > _MAX_LINE_LENGTH:
            self._partial_line, self._logged_length = "", 0

    def _metrics_in(self, line: str) -> Metrics:
        if not self._parser.may_hold_metrics(line):
            return {}
        metrics = self._parser.metrics(line)
        self.names.update(metrics if len(self.names) < reports.MAX_METRICS else ())
        if self._metric in metrics:
            self.saw_metric = True
        elif self._unread is None and self._parser.mentions_metric(line):
            self._unread = visible(line)
        return metrics
