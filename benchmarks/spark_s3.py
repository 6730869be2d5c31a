"""What Spark needs beyond its usual jars to reach S3."""

from pathlib import Path

from benchmarks.spark import PEER_ICEBERG, _fetch_jar, fetch_jars


def fetch_jars_with_s3() -> list[Path]:
    bundle = f"org.apache.iceberg:iceberg-aws-bundle:{PEER_ICEBERG}"
    return [*fetch_jars(PEER_ICEBERG), _fetch_jar(bundle)]
