"""The web console: static pages that use the public API, and what serves them."""
