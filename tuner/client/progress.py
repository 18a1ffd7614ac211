"""The progress bar of `wait`. It is shown only in a notebook or a terminal."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Status(NamedTuple):
    label: str
    done: int
    total: int | None
    detail: str


Show = Callable[[Status], None]


@contextmanager
def bar(enabled: bool) -> Iterator[Show | None]:
    """Yields None if there is no bar to show."""
    if enabled and _is_in_notebook():
        yield _in_notebook()
    elif enabled and sys.stderr is not None and sys.stderr.isatty():
        with _in_terminal() as show:
            yield show
    else:
        yield None


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _in_notebook() -> Show:
    """Draw the bar as plain HTML, so that ipywidgets is not needed."""
    from IPython.display import DisplayHandle

    handle: Any = DisplayHandle()
    shown = None

    def show(status: Status) -> None:
        nonlocal shown
        label, done, total, detail = status
        amount = f'value="{done}" max="{total}"' if total else ""
        markup = f"<b>{html.escape(label)}</b> <progress {amount}></progress> {html.escape(detail)}"
        if status != shown:
            (handle.update if shown else handle.display)(
                {"text/html": markup, "text/plain": f"{label}: {detail}"}, raw=True
            )
        shown = status

    return show


@contextmanager
def _in_terminal() -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    label, detail = (TextColumn(f"{{task.fields[{name}]}}", markup=False) for name in ("label", "detail"))
    columns = label, BarColumn(), TimeElapsedColumn(), detail
    with Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False
    ) as progress:
        task = progress.add_task("", label="", detail="")
        yield lambda now: progress.update(
            task,
            completed=now.done,
            total=now.total,
            label=_printable(now.label),
            detail=_printable(now.detail),
        )


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
