"""Things as agents. `endpoint` picks a form, and a `Transport` carries the operation out."""
