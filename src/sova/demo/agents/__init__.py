"""The city's agents. `ambulance` and `research` are `@sova.agent` functions, and the others need no Sova code."""
