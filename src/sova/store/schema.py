"""The tables as they are now. A change here needs a migration and a new REVISION."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

REVISION = "0007"

metadata = MetaData()

# Ids must sort by their bytes, whatever the database's locale.
Id = Text().with_variant(Text(collation="C"), "postgresql")
_LEFT = text("left_at IS NOT NULL")
OWNED, _GROUNDED = text("owner != ''"), text("grounds IS NOT NULL")
SHARED = text("visibility != 'private'")
HAS_PARENT = text("parent_id != ''")

# One row a task: what is needed to find it and to carry on with it. Its content is in `pages`.
tasks = Table(
    "tasks",
    metadata,
    Column("id", Id, primary_key=True),
    Column("owner", Id, nullable=False),
    Column("agent_id", Id, nullable=False),
    Column("context_id", Id, nullable=False),
    Column("alias", Id, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("node", Id, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("delivery", Text, nullable=False),
    Column("status_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("replica", Text, nullable=False),
    Column("remote_id", Text, nullable=False),
    Column("remote_context_id", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("parent_id", Id, nullable=False, server_default=""),
    Index("tasks_by_owner", "owner", "agent_id", "status_at"),
    Index("tasks_by_state", "state", "status_at", "id", "owner", "agent_id"),
    Index("tasks_by_parent", "parent_id", sqlite_where=HAS_PARENT, postgresql_where=HAS_PARENT),
    Index("tasks_by_context", "context_id", "id"),
    Index("tasks_by_alias", "alias", sqlite_where=text("alias != ''"), postgresql_where=text("alias != ''")),
    Index("tasks_by_finish", "finished_at", "delivery"),  # So that looking for active tasks passes over mail.
    sqlite_with_rowid=False,
)

# A task's log. Each page holds the entries of one commit, as a JSON array.
pages = Table(
    "pages",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("last_id", BigInteger, primary_key=True, autoincrement=False),
    Column("entries", LargeBinary, nullable=False),
)

# When a task's message began or ceased to wait. One that is delivered at once has no row.
steps = Table(
    "steps",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("earlier", Text, nullable=False),
    Column("delivery", Text, nullable=False),
    Column("replica", Text, nullable=False),
    sqlite_with_rowid=False,
)

# One row for each task that waits for an agent with a mailbox, and for each dead letter. The message is in `pages`.
mail = Table(
    "mail",
    metadata,
    Column("task_id", Id, primary_key=True),
    Column("agent_id", Id, nullable=False),
    Column("slice", Text, nullable=False),
    Column("caller", Text, nullable=False),
    Column("conversation", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("posted_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("cause", Text, nullable=False),
    Column("replay_key", LargeBinary),
    Index("mail_by_replay_key", "replay_key"),
    sqlite_with_rowid=False,
)

# Things that only one holder may have: a message's fingerprint, an agent's id for a task.
claims = Table(
    "claims",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("holder", Id, nullable=False),
    Column("task_id", Id, nullable=False),
    Column("expires_at", Double, nullable=False),
    Index("claims_by_expiry", "expires_at"),
)

# Readers of a log to whom Sova delivers, each with how far it has got. Payloads are not copied here.
outbox = Table(
    "outbox",
    metadata,
    Column("log", Id, primary_key=True),
    Column("id", Id, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("target", LargeBinary, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("failing_since", Double),
    Column("open", Boolean, nullable=False),
    Index("outbox_by_open", "open"),
)

# One row an entry of the directory. What is large is in `descriptions`, so that a change of facts rewrites little.
agents = Table(
    "agents",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Id, nullable=False, unique=True),
    Column("identity", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("resident", Boolean, nullable=False),
    Column("visibility", Text, nullable=False),
    Column("ttl", Double),
    Column("left_at", Double),
    Column("settings", LargeBinary),
    Column("declared_facts", LargeBinary, nullable=False),
    Column("facts", LargeBinary, nullable=False),
    Column("trust", Text, nullable=False, server_default="accepted"),
    Column("grounds", LargeBinary),
    Column("owner", Text, nullable=False, server_default=""),
    Column("edition", Integer, nullable=False, server_default="0"),
    Index("agents_by_identity", "identity"),
    Index("agents_by_residence", "resident"),
    Index("agents_by_leaving", "left_at", sqlite_where=_LEFT, postgresql_where=_LEFT),
    Index("agents_shared", "name", "visibility", sqlite_where=SHARED, postgresql_where=SHARED),
    Index("agents_by_owner", "owner", sqlite_where=OWNED, postgresql_where=OWNED),
    Index("agents_with_grounds", "name", sqlite_where=_GROUNDED, postgresql_where=_GROUNDED),
)

descriptions = Table(
    "descriptions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("description", LargeBinary),
    Column("vectors", LargeBinary, nullable=False),
    Column("interfaces", LargeBinary),
    Column("original", LargeBinary, nullable=False),
    Column("review", LargeBinary),
)

# The directory's change feed. Numbers have no gaps, and the oldest rows are dropped.
changes = Table(
    "changes",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("name", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("visibility", Text, nullable=False),
    Column("earlier_visibility", Text, nullable=False),
    sqlite_with_rowid=False,
)

keys = Table(
    "keys",
    metadata,
    Column("id", Id, primary_key=True),
    Column("caller", Text, nullable=False),
    Column("standing", Text, nullable=False),
    Column("hash", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
)

facts = Table(
    "facts",
    metadata,
    Column("name", Id, primary_key=True),
    Column("value", Text, nullable=False),
)

# The audit log. Each row holds the entries of a moment, as compressed JSON lines.
audit = Table(
    "audit",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("previous", LargeBinary, nullable=False),
    Column("seal", LargeBinary, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# The events of all topics, in the order of their commits. The payload comes last, so that a scan need not read it.
events = Table(
    "events",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("topic", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("publisher", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("key", LargeBinary),
    Column("content_type", Text, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    Column("trace", JSON(none_as_null=True)),
    Column("chain", Integer, nullable=False, server_default="0"),
    Index("events_by_key", "key", unique=True),
)

# Events that a consumer group has been given and has not acknowledged. The group itself is a row of `outbox`.
leases = Table(
    "leases",
    metadata,
    Column("reader", Id, primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double),
    Index("leases_by_position", "position"),
    sqlite_with_rowid=False,
)

# One row a file, from before its first byte is written. The bytes are in the data folder or a bucket.
files = Table(
    "files",
    metadata,
    Column("id", Id, primary_key=True),
    Column("owner", Id, nullable=False),
    Column("principal", Id, nullable=False),
    Column("name", Text, nullable=False),
    Column("media_type", Text, nullable=False),
    Column("task_id", Id, nullable=False),
    Column("origin", Id, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("ready", Boolean, nullable=False),
    Column("place", Text, nullable=False),
    Column("upload", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Index("files_by_principal", "principal", "expires_at", "size"),
    Index("files_by_origin", "origin"),
    Index("files_by_expiry", "expires_at"),
)

# The bytes of files, where nodes share neither a folder nor a bucket.
file_blocks = Table(
    "file_blocks",
    metadata,
    Column("file", Id, primary_key=True),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("body", LargeBinary, nullable=False),
)

# The members of a cluster. Times are on the database's clock.
nodes = Table(
    "nodes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("joined_at", Double, nullable=False),
    Column("renewed_at", Double, nullable=False),
    Column("steady_since", Double, nullable=False),
    Column("lease", Double, nullable=False),
    Column("draining", Boolean, nullable=False),
    Column("about", Text, nullable=False),
)

# Names that at most one node holds. A row whose node is gone counts for nothing.
duties = Table(
    "duties",
    metadata,
    Column("name", Id, primary_key=True),
    Column("node", Id, nullable=False),
    Column("number", BigInteger, nullable=False),
    Index("duties_by_number", "number"),
)

# A counter for each kind of state that nodes keep a copy of.
versions = Table(
    "versions",
    metadata,
    Column("name", Id, primary_key=True),
    Column("number", BigInteger, nullable=False),
)

# Requests from one node to another. `body` is the request, and then the answer.
asks = Table(
    "asks",
    metadata,
    Column("id", Id, primary_key=True),
    Column("asker", Id, nullable=False),
    Column("node", Id, nullable=False),
    Column("subject", Text, nullable=False),
    Column("stage", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("asks_by_node", "node"),
)

# One row for each limit that nodes share, while it is in use: a replica's seats, or a rate. `body` says who holds what.
sheets = Table(
    "sheets",
    metadata,
    Column("key", Id, primary_key=True),
    Column("stamp", Text, nullable=False),
    Column("replaces", Text, nullable=False),
    Column("wanting", Id, nullable=False),
    Column("written_at", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("sheets_by_wanting", "wanting"),
)

# What each write to the directory has touched, for the other nodes. Numbers have no gaps.
bulletins = Table(
    "bulletins",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("body", LargeBinary, nullable=False),
)

# Entries that a cluster's lead has found to be down, or to have replicas that are.
ailments = Table(
    "ailments", metadata, Column("name", Id, primary_key=True), Column("body", LargeBinary, nullable=False)
)

# What each node's config names.
configs = Table("configs", metadata, Column("node", Id, primary_key=True), Column("body", LargeBinary, nullable=False))

# Digests of the DPoP proofs and signatures that a cluster has accepted, while they are fresh.
proofs = Table(
    "proofs",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("expires_at", Double, nullable=False),
    Index("proofs_by_expiry", "expires_at"),
)
