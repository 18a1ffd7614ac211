"""A sweep's encrypted secrets. Stored sweeps have none."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("secrets", sa.JSON(none_as_null=True)))
