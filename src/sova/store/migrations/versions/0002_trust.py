"""The audit log, how far each entry is trusted and why, and who registered it."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("previous", sa.LargeBinary(), nullable=False),
        sa.Column("seal", sa.LargeBinary(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.add_column("agents", sa.Column("trust", sa.Text(), server_default="accepted", nullable=False))
    op.add_column("agents", sa.Column("grounds", sa.LargeBinary()))
    op.add_column("agents", sa.Column("owner", sa.Text(), server_default="", nullable=False))
    op.add_column("agents", sa.Column("edition", sa.Integer(), server_default="0", nullable=False))
    op.add_column("descriptions", sa.Column("review", sa.LargeBinary()))
    owned, grounded = sa.text("owner != ''"), sa.text("grounds IS NOT NULL")
    op.create_index("agents_by_owner", "agents", ["owner"], sqlite_where=owned, postgresql_where=owned)
    op.create_index("agents_with_grounds", "agents", ["name"], sqlite_where=grounded, postgresql_where=grounded)
