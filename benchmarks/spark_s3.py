"""What Spark needs beyond its usual jars to reach S3."""

from pathlib import Path

from benchmarks.spark import _fetch_jar, fetch_jars


def fetch_jars_with_s3() -> list[Path]:
    # The bundle is only the AWS SDK, so its patch version need not match the runtime's.
    return [*fetch_jars(), _fetch_jar("org.apache.iceberg:iceberg-aws-bundle:1.10.1")]
