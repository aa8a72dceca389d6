"""A2A over AGNTCY's SLIM. Only `plugin` and `wire` can be imported without the extra."""
