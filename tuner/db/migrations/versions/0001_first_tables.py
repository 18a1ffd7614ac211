"""Sweeps, trials, and what trials produce."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
WORD = sa.String(16)


def upgrade() -> None:
    op.create_table(
        "sweeps",
        sa.Column("serial", INTEGER, primary_key=True),
        *_required(sa.Text(), "id", "name"),
        *_required(WORD, "state", "request"),
        *_required(INTEGER, "revision", "planned_trials", "excused_failures"),
        *_required(sa.Double(), "seconds", "extra_seconds"),
        *_optional(INTEGER, "target_reached_by"),
        *_required(sa.JSON(), "spec", "warnings"),
        *_optional(sa.Text(), "idempotency_key", "error", "reason", "code", "submitted_by"),
        *_required(sa.DateTime(), "created_at"),
        *_optional(sa.DateTime(), "started_at", "ended_at"),
        sa.UniqueConstraint("id"),
        sa.UniqueConstraint("idempotency_key"),
    )
    op.create_index("ix_sweeps_state", "sweeps", ["state"])
    op.create_index("ix_sweeps_code", "sweeps", ["code"])
    op.create_table(
        "trials",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("sweep_id", sa.Text(), sa.ForeignKey("sweeps.id", ondelete="CASCADE"), nullable=False),
        *_required(INTEGER, "number", "seed", "numerics", "step", "workers", "slots"),
        *_required(INTEGER, "reports", "losses", "retries", "log_length"),
        *_required(sa.Double(), "seconds"),
        *_required(sa.Boolean(), "inherited"),
        *_required(sa.JSON(), "params", "metrics", "files", "conditions", "lineage"),
        *_optional(sa.JSON(), "replay"),
        *_required(WORD, "state", "request"),
        *_optional(INTEGER, "pinned_workers", "generation"),
        *_optional(sa.Double(), "score"),
        *_optional(sa.Text(), "checkpoint", "digest", "error"),
        *_required(sa.DateTime(), "created_at"),
        *_optional(sa.DateTime(), "started_at", "ended_at"),
        sa.UniqueConstraint("sweep_id", "number"),
    )
    op.create_index("ix_trials_sweep_id_state_score", "trials", ["sweep_id", "state", "score"])
    op.create_index("ix_trials_sweep_id_checkpoint", "trials", ["sweep_id", "checkpoint"])
    op.create_index("ix_trials_slots", "trials", ["slots"])
    op.create_table(
        "reports",
        _trial_id(),
        *_required(INTEGER, "number", "step"),
        *_required(sa.JSON(), "metrics"),
        *_required(sa.DateTime(), "time"),
        sa.PrimaryKeyConstraint("trial_id", "number"),
    )
    op.create_table(
        "verdicts",
        sa.Column("serial", INTEGER, primary_key=True),
        _trial_id(),
        *_required(INTEGER, "rung"),
        *_optional(sa.Double(), "value"),
        *_required(sa.Boolean(), "pruned"),
        sa.UniqueConstraint("trial_id", "rung"),
    )
    op.create_table(
        "events",
        sa.Column("id", INTEGER, primary_key=True),
        _trial_id(),
        *_required(sa.Text(), "sweep_id", "type", "reason"),
        *_required(sa.DateTime(), "time"),
        *_required(INTEGER, "step", "workers"),
        *_required(sa.JSON(), "details"),
    )
    op.create_index("ix_events_trial_id", "events", ["trial_id"])
    op.create_index("ix_events_sweep_id_id", "events", ["sweep_id", "id"])
    op.create_table(
        "logs", sa.Column("serial", INTEGER, primary_key=True), _trial_id(), *_required(sa.Text(), "text")
    )
    op.create_index("ix_logs_trial_id", "logs", ["trial_id"])
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text(), primary_key=True),
        *_required(sa.Text(), "digest"),
        *_required(sa.Boolean(), "read_only"),
        *_required(sa.DateTime(), "created_at"),
        sa.UniqueConstraint("digest"),
    )
    op.create_table(
        "engine",
        sa.Column("id", INTEGER, primary_key=True, autoincrement=False),
        *_required(sa.JSON(), "nodes"),
        *_required(sa.Text(), "holder", "tenure"),
        *_required(INTEGER, "commits"),
        *_required(sa.Boolean(), "ready", "can_grow"),
        *_required(sa.DateTime(), "seen_at"),
    )


def _required(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _trial_id() -> sa.Column[str]:
    return sa.Column("trial_id", sa.Text(), sa.ForeignKey("trials.id", ondelete="CASCADE"), nullable=False)
