"""Best reports, constraints, repeats, suspended trials, forks, warm starts, and each trial's code."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("warm_results", sa.JSON(none_as_null=True)))
    for column in (
        sa.Column("repeat", _INTEGER, nullable=False, server_default="0"),
        sa.Column("code", sa.Text()),
        sa.Column("forked_from", sa.JSON(none_as_null=True)),
        sa.Column("value", sa.Double()),
        sa.Column("best_step", _INTEGER),
        sa.Column("other_values", sa.JSON(none_as_null=True)),
        sa.Column("feasible", sa.Boolean(), server_default=sa.true()),
        sa.Column("checkpoint_reports", _INTEGER),
        sa.Column("rung", _INTEGER),
        sa.Column("reason", sa.Text()),
    ):
        op.add_column("trials", column)
    for name, default in (("waits", sa.false()), ("missed", sa.false()), ("feasible", sa.true())):
        op.add_column("verdicts", sa.Column(name, sa.Boolean(), nullable=False, server_default=default))

    sweeps = sa.table("sweeps", sa.column("id"), sa.column("code"), sa.column("spec", sa.JSON()))
    trials = sa.table("trials", *map(sa.column, ("sweep_id", "code", "value", "score")))
    for sweep_id, code, spec in op.get_bind().execute(sa.select(sweeps)).all():
        maximizes = (spec.get("metric") or {}).get("goal") == "maximize"
        value = trials.c.score if maximizes else -trials.c.score
        op.execute(trials.update().where(trials.c.sweep_id == sweep_id).values(code=code, value=value))
