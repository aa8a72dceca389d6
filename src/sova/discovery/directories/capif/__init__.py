"""3GPP's Common API Framework (TS 29.222): its publish and discover services.

core.py        serving both at `/capif`, and discovering at an operator's core
announcing.py  keeping the public agents published at an operator's core
"""
