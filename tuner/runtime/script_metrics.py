"""Reports the metrics in a script's lines, and explains what could not be read."""

import json
import re
import signal
import time
from collections import deque
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property

from tuner.errors import TrainingError
from tuner.metrics import Metrics
from tuner.runtime import script_source
from tuner.runtime.masking import Masker
from tuner.runtime.metric_parser import MetricParser, pattern_for, visible
from tuner.runtime.protocol import Job
from tuner.runtime.reporting import Reporter
from tuner.runtime.sources import Source

_MAX_QUOTED_LENGTH = 150
_RECENT_LINES = 50
_MAX_MATCHED_LENGTH, _MAX_MATCHING_SECONDS = 10_000, 5.0
_HOLD_SECONDS = 1.0
# Rich's bar fills its line. What is printed while tqdm's bar shows follows it on the same line.
_PROGRESS_BAR = re.compile(r".*━.*|.*[\d?](it/s|s/it)\b[^]]*]?")


class Pruned(Exception):
    pass


class ScriptMetrics:
    """Its `read_` methods raise `Pruned` once the trial is."""

    def __init__(self, job: Job, reporter: Reporter, masker: Masker, *, holds_values: bool = True) -> None:
        self._holds_values = holds_values
        self.masker = masker
        self._metric, self._reporter, self._sources = job.metric or "", reporter, reporter.sources
        self._has_rungs = bool(job.rungs)
        self._parser = MetricParser(job.metric)
        self._pattern = re.compile(job.pattern) if job.pattern else None
        self._recent: deque[tuple[Source, str]] = deque(maxlen=_RECENT_LINES)
        self._unread: tuple[Source, str] | None = None  # the first line that seems to give the metric
        self._is_called = False  # it calls tuner.report or wandb, so what it prints is for people
        # Values from `name: value` lines wait here, in case another form of the metric follows them.
        self._held: list[float] = []
        self._held_until: float | None = None

    def may_be_in(self, line: str) -> bool:
        """A quick test, which lets most lines of a long log pass unparsed."""
        self._recent.append((Source.STDOUT, line))
        return bool(self._pattern) or self._parser.may_hold_metrics(line)

    def read_message(self, text: str) -> None:
        self._is_called = True
        try:
            message = json.loads(text)
        except ValueError:  # two processes have written at once
            return
        kind, names = ("report", message) if isinstance(message, dict) else message[:2]
        source = {"report": Source.REPORT, "log": Source.WANDB, "trainer": Source.TRAINER}.get(kind)
        if source and self._metric in names:
            self._end_colon_lines(source)
        self._reporter.report(message) if isinstance(message, dict) else self._reporter.receive(*message)
        self._stop_if_pruned()

    def read_line(self, line: str) -> None:
        # A Trainer's progress bar shows what it has logged, rounded and at arbitrary times.
        if self._sources.has_trainer and not self._pattern and (bar := _PROGRESS_BAR.match(visible(line))):
            line = visible(line)[bar.end() :]
        metrics = self._parser.metrics(line)
        if self._pattern:
            metrics = {name: metrics[name] for name in metrics if name != self._metric} | self._match(line)
        if self._metric in metrics:
            self._end_colon_lines(Source.STDOUT)
        elif not self._pattern and (value := self._parser.value_after_colon(line)) is not None:
            self._note_colon_line(value)
        elif not self._unread and self._parser.mentions_metric(line):
            self._unread = Source.STDOUT, line
        self._reporter.report(metrics, Source.STDOUT)
        self._stop_if_pruned()

    def read_error_line(self, line: str) -> None:
        if self._pattern:
            self._reporter.report(self._match(line), Source.STDERR)
            self._stop_if_pruned()
        if self._metric and self._metric in line:
            self._recent.append((Source.STDERR, line))

    def release_when_due(self) -> float | None:
        """Return the seconds until this should be called again, or None."""
        if self._held_until is not None and (left := self._held_until - time.monotonic()) > 0:
            return left
        if self._held_until is not None:
            self._release()
            self._stop_if_pruned()
        return None

    def finish(self) -> list[str]:
        """Report what is left once the script has succeeded. Returns warnings."""
        warnings = []
        if self._held and not self._reporter.pruned:
            is_late = self._held_until is None
            for value in self._held if is_late else ():
                self._reporter.report({self._metric: value}, Source.COLON, is_final=True)
            if not is_late:
                self._release()
            elif self._has_rungs:
                warnings.append(
                    f"the lines with `{self._metric}: VALUE` were read only at the end, because the code "
                    "seems to give the metric in another form too. To stop trials early, set `metric.pattern`"
                )
        self._reporter.finish({})
        if self._metric and not self._reporter.with_metric:
            raise TrainingError(self._never_reported())
        if self._unread and not self._is_called and not self._pattern:
            # With # for its numbers, the text is the same in all trials.
            line = re.sub(r"\b\d[\d.]*(e[-+]?\d+)?", "#", self._quoted(self._unread[1]))
            warnings.append(
                f"a script's line holds the metric's name, and was not read: `{line}` (# stands for a "
                f"number). If that line is the metric, {self._remedy(*self._unread)}"
            )
        return warnings

    def _note_colon_line(self, value: float) -> None:
        if self._sources.owner() is not None or self._sources.is_muted or not self._holds_values:
            self._reporter.report({self._metric: value}, Source.COLON)
        elif self._expects_another_form:
            self._held.append(value)
        elif self._held:
            self._held.append(value)
            self._release()
        else:
            self._held, self._held_until = [value], time.monotonic() + _HOLD_SECONDS

    @cached_property
    def _expects_another_form(self) -> bool:
        return script_source.may_report(self._metric)

    def _release(self) -> None:
        held, self._held, self._held_until = self._held, [], None
        for value in held:
            self._reporter.report({self._metric: value}, Source.COLON)

    def _end_colon_lines(self, source: Source) -> None:
        """`name: value` lines count only while the script gives the metric in no other way."""
        if self._held or self._sources.owner() == Source.COLON:
            self._sources.reserve_metric(source)
            self._release()  # so that a value which differs gives a warning

    def _stop_if_pruned(self) -> None:
        if self._reporter.pruned:
            raise Pruned

    def _match(self, line: str) -> Metrics:
        def give_up(*_: object) -> None:
            raise TrainingError(f"`metric.pattern` backtracks without end on this line: {self._quoted(line)}")

        assert self._pattern is not None
        signal.signal(signal.SIGVTALRM, give_up)
        signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_MATCHING_SECONDS)
        try:
            found = self._pattern.search(visible(line)[-_MAX_MATCHED_LENGTH:])
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if found and found[1]:
            with suppress(ValueError):
                return {self._metric: float(found[1].strip().rstrip(".%,"))}
            self._unread = self._unread or (Source.STDOUT, line)
        return {}

    def _never_reported(self) -> str:
        start = f"the script never reported the sweep's metric, {self._metric!r}."
        closest = self._unread or self._closest_line()
        if self._pattern:
            remedy = f"`metric.pattern` found no number in any line: {self._pattern.pattern}"
        elif closest:
            remedy = f"If that is the metric, {self._remedy(*closest)}"
        else:
            remedy = f"Print `{self._metric}=VALUE` or a line of JSON, or call tuner.report or wandb.log"
        line = f" The closest line in {closest[0]} is `{self._quoted(closest[1])}`." if closest else ""
        return f"{start}{line} {remedy}. It reported {self._reporter.listed}"

    def _closest_line(self) -> tuple[Source, str] | None:
        def likeness(entry: tuple[Source, str]) -> float:
            words = re.findall(r"[^\W\d]+", entry[1][-1000:].lower().replace("_", " "))
            phrases = [*words, *map(" ".join, zip(words, words[1:], strict=False))]  # noqa: RUF007
            name = self._metric.lower().replace("_", " ")
            return max((SequenceMatcher(None, name, phrase).ratio() for phrase in phrases), default=0)

        with_numbers = [each for each in reversed(self._recent) if re.search(r"\d", visible(each[1]))]
        return max(with_numbers, key=likeness, default=None)

    def _remedy(self, source: Source, line: str) -> str:
        if source is Source.STDOUT and (names := self._parser.metrics(line)) and not self._unread:
            return f"give `metric.name` as one of {', '.join(map(repr, list(names)[:10]))}"
        printing = f"print `{self._metric}=VALUE` to standard output"
        pattern = pattern_for(self._quoted(line), self._metric)
        quoted = pattern and pattern.replace("'", "''")
        return f"add `pattern: '{quoted}'` to `metric`, or {printing}" if quoted else printing

    def _quoted(self, line: str) -> str:
        return self.masker.text(visible(line))[:_MAX_QUOTED_LENGTH]
