import pytest

# For a long test that takes `db`: `make test` runs it on SQLite, and .ci/run on both stores.
slow_on_postgres = pytest.mark.parametrize(
    "db", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
