"""Descriptions may be sealed, which an older Sova would take for their text.

No table changes. Sealing takes the secret, which `sova store migrate` may not have, so nodes do that as they start.
"""

revision = "0007"
down_revision = "0006"


def upgrade() -> None: ...
