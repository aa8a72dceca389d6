"""Finding agents through every mechanism, and publishing them through every mechanism.

Each is a thin view of the one directory. A mechanism registers under the entry point group `sova.discovery`. An entry
in `sova.discovery.paths`, named after a path, gives it that path and all beneath.

mechanism.py  what a mechanism supplies, and the sightings that it gives
target.py     where to look
crawler.py    fetching from strangers, politely and within bounds
robots.py     what a host allows
survey.py     trying every mechanism that applies, and following links
merging.py    telling which sightings are of one agent
looking.py    a source's settings, and one look at it
sources.py    keeping the directory in step with sources
witness.py    telling that a source has not changed, without parsing it
pacing.py     keeping all this out of the way of calls
window.py     the directory as the world may see it
publisher.py  loading mechanisms, and routing to them
"""
