"""Descriptions that travel with an agent's code, and are read without running it.

labels.py      between descriptions and labels
dockerfile.py  labels as a builder takes them
oci.py         from an index to the labels and documents beneath it
layout.py      an OCI layout on disk, and labelling one
archive.py     a tar of an image
registry.py    the distribution API
wheel.py       a Python wheel
plugin.py      the mechanisms
"""
