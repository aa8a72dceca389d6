"""Translation, with no I/O.

content.py      values as bodies: JSON, CBOR, text and bytes
actions.py      an action's input as a message, and a turn as its output or its error
description.py  the Thing Description that Sova gives an agent
forms.py        a Thing's own description, as ways to reach each thing that it offers
template.py     URI templates
lmos.py         the messages of the LMOS WebSocket sub-protocol
"""
