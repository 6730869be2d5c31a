"""What Spark needs beyond its usual jars to reach S3."""

from pathlib import Path

from compaction_assets_tests.kit.servers.spark import PEER_ICEBERG, fetch_jar, fetch_jars


def fetch_jars_with_s3() -> list[Path]:
    bundle = f"org.apache.iceberg:iceberg-aws-bundle:{PEER_ICEBERG}"
    return [*fetch_jars(PEER_ICEBERG), fetch_jar(bundle)]
