"""A caller's trace context, from the example in the W3C specification."""

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
W3C = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "congo=t61rcWkgMzE"}
B3 = {"b3": f"{TRACE}-{PARENT}-1"}
B3_MULTI = {"x-b3-traceid": TRACE, "x-b3-spanid": PARENT, "x-b3-sampled": "1"}


def ancestry(span, spans):
    """The names from the root down to the span, and the id that the root hangs from."""
    by_id, names = {it.id: it for it in spans}, [span.name]
    while span.parent in by_id:
        span = by_id[span.parent]
        names.insert(0, span.name)
    return names, span.parent
