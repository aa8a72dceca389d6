"""Agents in DNS: AID, DNS-AID, DN-ANR and ARD's names, as the one mechanism `dns`.

plugin.py     the mechanism, which loads the rest on first use
settings.py   its options, and its section of `publish`
records.py    reading and writing TXT and SVCB; no I/O
lookup.py     asking a name server, and what its answers prove
finding.py    what the schemes share when they search
aid.py        AID, with its endpoint proof in proof.py
dns_aid.py    DNS-AID, and the pointers to catalogues that it shares with ARD
anr.py        DN-ANR
following.py  watching the public agents, for mDNS too
zone.py       the records that stand for the public agents
update.py     keeping a name server in step with them
serving.py    the fallback documents, endpoint proofs and the zone file, over HTTP
"""
