"""What the nodes of a cluster share."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "nodes",
        sa.Column("id", Id, primary_key=True),
        sa.Column("joined_at", sa.Double, nullable=False),
        sa.Column("renewed_at", sa.Double, nullable=False),
        sa.Column("steady_since", sa.Double, nullable=False),
        sa.Column("lease", sa.Double, nullable=False),
        sa.Column("draining", sa.Boolean, nullable=False),
        sa.Column("about", sa.Text, nullable=False),
    )
    op.create_table("duties", sa.Column("name", Id, primary_key=True), sa.Column("node", Id, nullable=False))
    op.create_table(
        "versions", sa.Column("name", Id, primary_key=True), sa.Column("number", sa.BigInteger, nullable=False)
    )
    op.create_table(
        "asks",
        sa.Column("id", Id, primary_key=True),
        sa.Column("asker", Id, nullable=False),
        sa.Column("node", Id, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
