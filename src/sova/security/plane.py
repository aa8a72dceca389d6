"""What the parts of the security plane are built on."""

from dataclasses import dataclass

from sova.cluster import Cluster
from sova.net.client import Client
from sova.security.audit import Audit
from sova.security.signing import Signer
from sova.security.vault import Vault
from sova.store.catalog import Catalog
from sova.store.proofs import Proofs
from sova.telemetry.metrics import Metrics


@dataclass(frozen=True, slots=True)
class Plane:
    catalog: Catalog
    vault: Vault
    client: Client
    audit: Audit
    signer: Signer
    metrics: Metrics
    cluster: Cluster
    proofs: Proofs | None
    """Only in a cluster."""
