"""Whether a trial is exact, its model of GPU, and its files' checksums. All are null for stored trials.

Also the page's cookies that have been signed out.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("trials", sa.Column("exact", sa.Boolean()))
    op.add_column("trials", sa.Column("gpu_model", sa.Text()))
    op.add_column("trials", sa.Column("file_checksums", sa.JSON(none_as_null=True)))
    op.create_table(
        "sign_outs",
        sa.Column("cookie_id", sa.Text(), nullable=False),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("cookie_id", name="pk_sign_outs"),
    )
