import pytest

pytest.register_assert_rewrite("compaction_assets_tests.iceberg.deletes.tables")
