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
from tuner.reporting.metric_parser import MetricParser, visible
from tuner.reporting.pattern_advice import pattern_for
from tuner.reporting.reporter import Reporter
from tuner.reporting.sources import TRACKERS, Source
from tuner.runtime.launch import Job
from tuner.runtime.masking import Masker
from tuner.scripts import script_source
from tuner.scripts.echoed_settings import EchoedSettings

_MAX_QUOTED_LENGTH = 150
_RECENT_LINES = 50
_MAX_MATCHED_LENGTH, _MAX_MATCHING_SECONDS = 10_000, 5.0
_HOLD_SECONDS = 1.0
# Rich's bar fills its line. What is printed while tqdm's bar shows follows it on the same line.
_PROGRESS_BAR = re.compile(r".*━.*|.*[\d?](it/s|s/it)\b[^]]*]?")

# These count only while the script gives the metric in no later one of them, and in no other way.
_WEAK = (Source.COLON, Source.INNER_DICT)


class Pruned(Exception):
    pass


class ScriptMetrics:
    """Its `read_` methods raise `Pruned` once the trial is."""

    def __init__(
        self,
        job: Job,
        reporter: Reporter,
        masker: Masker,
        entry_file: str | None,
        *,
        holds_values: bool = True,
    ) -> None:
        self._holds_values, self._entry_file = holds_values, entry_file
        self.masker = masker
        self._metric, self._reporter, self._sources = job.metric or "", reporter, reporter.sources
        self._has_rungs = bool(job.rungs)
        self._parser = MetricParser(job.metric)
        self._pattern = re.compile(job.pattern) if job.pattern else None
        self._recent: deque[tuple[Source, str]] = deque(maxlen=_RECENT_LINES)
        self._unread: tuple[Source, str] | None = None  # the first line that seems to give the metric
        self._is_called = False  # it calls tuner.report or wandb, so what it prints is for people
        self._wanted = {name for each in job.stated_names for name in _names_for(each)}
        self._settings = EchoedSettings(job.params, self._wanted)
        self._split: str | None = None  # of the dicts within a line that are read
        self._of_training: list[Metrics] = []  # such dicts, which count only if nothing else gives the metric
        # What a weak source has given waits here, in case another form of the metric follows it.
        self._held: list[tuple[Metrics, Source]] = []
        self._held_until: float | None = None

    def may_be_in(self, line: str) -> bool:
        """A quick test, which lets most lines of a long log pass unparsed."""
        self._recent.append((Source.STDOUT, line))
        if not (may_be := bool(self._pattern) or self._parser.may_hold_metrics(line)):
            self._settings.note_other_line(line)
        return may_be

    def read_message(self, text: str) -> None:
        try:
            message = json.loads(text)
        except ValueError:  # two processes have written at once
            return
        kind, names = ("report", message) if isinstance(message, dict) else message[:2]
        source = {"report": Source.REPORT, "log": Source.WANDB, "trainer": Source.TRAINER}.get(kind)
        source = Source(message[3]) if kind == "scalars" and not message[4] else source
        self._is_called |= kind != "scalars" or self._metric in names
        if source and names:
            self.end_settings()
        if kind == "scalars" and self._waits_for_another_form(names):
            self._held.append(({self._metric: names.pop(self._metric)}, Source(message[3])))
        if source and self._metric in names:
            self._end_weak_sources(source)
        self._reporter.report(message) if isinstance(message, dict) else self._reporter.receive(*message)
        self._stop_if_pruned()

    def read_line(self, line: str) -> None:
        # A Trainer's progress bar shows what it has logged, rounded and at arbitrary times.
        if self._sources.has_trainer and not self._pattern and (bar := _PROGRESS_BAR.match(visible(line))):
            line = visible(line)[bar.end() :]
        metrics = self._parser.metrics(line)
        if self._pattern:
            metrics = {name: metrics[name] for name in metrics if name != self._metric} | self._match(line)
        if self._settings.holds(visible(line), metrics):
            return
        if metrics:
            self.end_settings()
        if self._metric in metrics:
            self._end_weak_sources(Source.STDOUT)
        elif self._read_inner_dict(line, metrics):
            metrics = {}
        elif not self._pattern and (value := self._parser.value_after_colon(line)) is not None:
            self._report_weak({self._metric: value}, Source.COLON)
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

    def end_settings(self) -> None:
        """Report the lines that have waited, and were no settings."""
        for metrics in self._settings.release():
            self._reporter.report(metrics, Source.STDOUT)

    def release_when_due(self) -> float | None:
        """Return the seconds until this should be called again, or None."""
        if self._held_until is not None and (left := self._held_until - time.monotonic()) > 0:
            return left
        if self._held_until is not None:
            self._release()
            self._stop_if_pruned()
        return None

    def flush(self) -> None:
        """Report what is left when a script has been stopped, and will go on later."""
        self._release_at_end()
        self._reporter.flush()

    def finish(self) -> list[str]:
        """Report what is left once the script has succeeded. Returns warnings."""
        warnings = []
        if self._release_at_end() and self._has_rungs:
            warnings.append(
                f"the lines with `{self._metric}` were read only at the end, because the code seems to give "
                "the metric in another form too. To stop trials early, set `metric.pattern`"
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

    def _read_inner_dict(self, line: str, pairs: Metrics) -> bool:
        """Return whether the line is read. A dict without a name that the sweep needs may be a config."""
        split, found = self._parser.inner_dict(line)
        if self._pattern:
            found.pop(self._metric, None)
        if found.keys() <= pairs.keys() or (self._wanted and self._wanted.isdisjoint(found)):
            return False
        gives_metric = not _names_for(self._metric).isdisjoint(found)
        if split.startswith("train"):
            self._of_training += [pairs | found] if gives_metric and not self._reporter.with_metric else []
            return gives_metric
        if gives_metric and self._split is None:
            self._split, self._of_training = split, []
        if gives_metric and split != self._split:
            return False
        if self._metric in found:
            self._end_weak_sources(Source.INNER_DICT)
            self._report_weak(pairs | found, Source.INNER_DICT)
        else:
            self._report(pairs | found, Source.INNER_DICT)
        return True

    def _report_weak(self, metrics: Metrics, source: Source) -> None:
        if self._sources.owner() is not None or self._sources.is_muted or not self._holds_values:
            self._report(metrics, source)
        elif source is Source.COLON and self._expects_another_form:
            self._held.append((metrics, source))
        elif self._held:
            self._held.append((metrics, source))
            self._release()
        else:
            self._held, self._held_until = [(metrics, source)], time.monotonic() + _HOLD_SECONDS

    def _report(self, metrics: Metrics, source: Source, *, is_final: bool = False) -> None:
        """The names that the sweep does not need stay free for other sources."""
        self.end_settings()
        needed = {name: metrics[name] for name in metrics if name in self._wanted}
        self._reporter.report(needed or metrics, source, metrics, is_final=is_final)

    def _waits_for_another_form(self, scalars: Metrics) -> bool:
        """A tracker may get the metric's name at every step, long before the script prints its result."""
        return self._metric in scalars and self._sources.owner() is None and self._reports_itself

    @cached_property
    def _reports_itself(self) -> bool:
        return bool(self._pattern) or script_source.reports_itself(self._metric, self._entry_file)

    @cached_property
    def _expects_another_form(self) -> bool:
        return script_source.may_report(self._metric)

    def _release(self, *, is_final: bool = False) -> None:
        held, self._held, self._held_until = self._held, [], None
        for metrics, source in held:
            self._report(metrics, source, is_final=is_final)

    def _release_at_end(self) -> bool:
        """Return whether lines have waited until now, too late for a rung."""
        self.end_settings()
        if not self._held and self._sources.owner() is None:
            self._held = [(metrics, Source.INNER_DICT) for metrics in self._of_training]
        is_late = bool(self._held) and self._held_until is None and not self._reporter.pruned
        self._of_training = []
        self._release(is_final=is_late)
        return is_late

    def _end_weak_sources(self, source: Source) -> None:
        weaker: tuple[Source, ...] = _WEAK[: _WEAK.index(source)] if source in _WEAK else _WEAK
        weaker += TRACKERS if self._held and source not in (*_WEAK, *TRACKERS) else ()
        if (self._held[0][1] if self._held else self._sources.owner()) in weaker:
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
        pattern = pattern_for(self.masker.text(visible(line)), self._metric)
        quoted = pattern and pattern.replace("'", "''")
        return f"add `pattern: '{quoted}'` to `metric`, or {printing}" if quoted else printing

    def _quoted(self, line: str) -> str:
        return self.masker.text(visible(line))[:_MAX_QUOTED_LENGTH]


def _names_for(metric: str) -> set[str]:
    """A script gives `loss.min` by reporting `loss`."""
    return {metric, metric.rpartition(".")[0]} - {""}
