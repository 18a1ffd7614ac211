"""The sources of reruns and forks, trials that are held back, amounts of memory, and objectives' answers.

Also writes the former defaults of `workdir` and `summary` into stored sweeps, so that they keep them.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_SWEEPS = sa.table(
    "sweeps", *map(sa.column, ("id", "source_id", "source_trial_id")), sa.column("spec", sa.JSON())
)


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("source_id", sa.Text()))
    op.add_column("sweeps", sa.Column("source_trial_id", sa.Text()))
    op.add_column(
        "sweeps", sa.Column("only_retries", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_index("ix_sweeps_source_id", "sweeps", ["source_id"])
    integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    for table, column in (("trials", "peak_memory"), ("engine", "memory")):
        op.add_column(table, sa.Column(column, integer))
    op.add_column("sweeps", sa.Column("asked", sa.JSON()))
    for column in ("asked_trials", "allowed_trials"):
        op.add_column("sweeps", sa.Column(column, integer, nullable=False, server_default="0"))
    for column in ("proposal", "distributions", "attributes"):
        op.add_column("trials", sa.Column(column, sa.JSON()))
    _pin_defaults()
    _link_forks()


def _pin_defaults() -> None:
    for sweep_id, spec in op.get_bind().execute(sa.select(_SWEEPS.c.id, _SWEEPS.c.spec)).all():
        spec.setdefault("workdir", "trial" if spec.get("elastic") else "shared")
        for metric in filter(None, [spec.get("metric"), *spec.get("metrics", ())]):
            metric.setdefault("summary", "last")
        _update(sweep_id, spec=spec)


def _link_forks() -> None:
    """A stored rerun has only its source's name, which need not be unique, so it gets no link."""
    json_columns = (sa.column(name, sa.JSON()) for name in ("forked_from", "replay"))
    trials = sa.table("trials", sa.column("id"), sa.column("sweep_id"), *json_columns)
    for trial in op.get_bind().execute(sa.select(trials).where(trials.c.forked_from.is_not(None))).all():
        original = trial.forked_from["trial"]
        source_id = op.get_bind().scalar(sa.select(trials.c.sweep_id).where(trials.c.id == original))
        is_replay = trial.replay and trial.replay["rerun"] == trial.id
        if source_id and not is_replay:
            _update(trial.sweep_id, source_id=source_id, source_trial_id=original)


def _update(sweep_id: str, **values: Any) -> None:
    op.execute(_SWEEPS.update().where(_SWEEPS.c.id == sweep_id).values(values))
