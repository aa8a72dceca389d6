"""`sova schema`."""

from sova.cli.output import show_json


def schema() -> None:
    """Print the JSON Schema of sova.yaml, with which an editor completes and checks it."""
    from sova.doctor.schema import config_schema

    show_json(config_schema(), indent=2)
