import os

import pytest

from sova.directory.search.model import Model
from sova.model.errors import ConfigError


@pytest.fixture(scope="session")
def model():
    try:
        return Model()
    except ConfigError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
