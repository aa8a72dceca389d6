"""The ways to prove identity other than a key: an issuer's token, a workload's certificate and a DID's signature.

Each way gives a Caller whose issuer no other way can give: a token's is an HTTP URL, a workload's is its scheme and
trust domain, and a DID's is "did". `names` then finds its entry in `callers`. A way is loaded only if it is configured.
"""
