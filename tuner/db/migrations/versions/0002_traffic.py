"""What a trial's workers send each other, and when it held them."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    integer = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.add_column("trials", sa.Column("bytes_sent", integer, nullable=False, server_default="0"))
    op.add_column(
        "trials", sa.Column("communication_seconds", sa.Double(), nullable=False, server_default="0")
    )
    op.add_column("trials", sa.Column("alone_since", sa.DateTime()))
    op.create_index("ix_trials_ended_at", "trials", ["ended_at"])
