"""Mailboxes, topics and files."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _mailboxes()
    _topics()
    _files()


def _mailboxes() -> None:
    an_id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "mail",
        sa.Column("task_id", an_id, primary_key=True),
        sa.Column("agent_id", an_id, nullable=False),
        sa.Column("slice", sa.Text, nullable=False),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("conversation", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("posted_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("replay_key", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_index("mail_by_replay_key", "mail", ["replay_key"])
    op.drop_index("tasks_by_finish", "tasks")
    op.create_index("tasks_by_finish", "tasks", ["finished_at", "delivery"])


def _topics() -> None:
    op.create_table(
        "events",
        sa.Column(
            "position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False
        ),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("topic", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("publisher", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("key", sa.LargeBinary),
        sa.Column("content_type", sa.Text, nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
    )
    op.create_index("events_by_key", "events", ["key"], unique=True)
    op.create_table(
        "leases",
        sa.Column("reader", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_index("leases_by_position", "leases", ["position"])


def _files() -> None:
    ident = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "files",
        sa.Column("id", ident, primary_key=True),
        sa.Column("owner", ident, nullable=False),
        sa.Column("principal", ident, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("media_type", sa.Text, nullable=False),
        sa.Column("task_id", ident, nullable=False),
        sa.Column("origin", ident, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("ready", sa.Boolean, nullable=False),
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("upload", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("files_by_principal", "files", ["principal", "expires_at", "size"])
    op.create_index("files_by_origin", "files", ["origin"])
    op.create_index("files_by_expiry", "files", ["expires_at"])
