import pytest

pytest.register_assert_rewrite("tests.matrix.scenarios", "tests.matrix.pair", "tests.matrix.callers")
