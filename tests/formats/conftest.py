from tests.operations.conftest import cli

__all__ = ["cli"]
