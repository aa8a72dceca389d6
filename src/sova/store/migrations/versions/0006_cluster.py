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
    op.create_table(
        "duties",
        sa.Column("name", Id, primary_key=True),
        sa.Column("node", Id, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
    )
    op.create_index("duties_by_number", "duties", ["number"])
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
    op.create_index("asks_by_node", "asks", ["node"])
    op.create_table(
        "proofs",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("proofs_by_expiry", "proofs", ["expires_at"])
    op.create_table(
        "sheets",
        sa.Column("key", Id, primary_key=True),
        sa.Column("stamp", sa.Text, nullable=False),
        sa.Column("replaces", sa.Text, nullable=False),
        sa.Column("wanting", Id, nullable=False),
        sa.Column("written_at", sa.Double, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("sheets_by_wanting", "sheets", ["wanting"])
    op.create_table(
        "bulletins",
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    for table, key in (("ailments", "name"), ("configs", "node")):
        op.create_table(table, sa.Column(key, Id, primary_key=True), sa.Column("body", sa.LargeBinary, nullable=False))
    op.add_column("events", sa.Column("chain", sa.Integer, nullable=False, server_default="0"))
    op.create_table(
        "file_blocks",
        sa.Column("file", Id, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
