"""What a trial's workers send each other."""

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
