"""Lists of all tasks, and each task's timeline."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    an_id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.add_column("tasks", sa.Column("parent_id", an_id, nullable=False, server_default=""))
    has_parent = sa.text("parent_id != ''")
    op.create_index("tasks_by_parent", "tasks", ["parent_id"], sqlite_where=has_parent, postgresql_where=has_parent)
    op.create_index("tasks_by_state", "tasks", ["state", "status_at", "id", "owner", "agent_id"])
    op.create_table(
        "steps",
        sa.Column("task_id", an_id, primary_key=True),
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("earlier", sa.Text, nullable=False),
        sa.Column("delivery", sa.Text, nullable=False),
        sa.Column("replica", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    shared = sa.text("visibility != 'private'")
    op.drop_index("agents_shared", "agents")
    op.create_index("agents_shared", "agents", ["name", "visibility"], sqlite_where=shared, postgresql_where=shared)
