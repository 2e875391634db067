import pytest

pytest.register_assert_rewrite("tests.service.disturbed", "tests.service.harness")
