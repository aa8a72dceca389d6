"""Checks on what passes between callers and agents. The exchange runs them.

guard.py       what a plug-in implements, and the settings that all share
content.py     what it is shown
guards.py      runs those that apply, and reports what they find
schema.py, secrets.py, labels.py, instructions.py, classifier.py   Sova's own
"""
