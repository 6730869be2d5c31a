"""Run Iceberg Java's own REST catalog on loopback. It needs Java, Maven and py4j, but no Spark.

Iceberg's launcher listens on every interface, so this one puts the same servlet on its own server.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from compaction_assets_tests.kit.servers import maven

POM = Path(__file__).with_name("rest_catalog.pom.xml")


@contextmanager
def java_rest_catalog(
    catalog_file: Path, warehouse: Path | str, s3: Mapping[str, str] | None = None
) -> Iterator[str]:
    """Yield the address of a catalog that keeps its list of tables in a new SQLite file.

    `s3` has the properties with which it reaches a warehouse on S3. It passes none on to clients.
    """
    from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

    port, token, process = launch_gateway(
        classpath=os.pathsep.join(map(str, _fetch_jars())),
        javaopts=["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"],
        die_on_exit=True,
        enable_auth=True,
        return_proc=True,
    )
    parameters = GatewayParameters(port=port, auth_token=token, auto_convert=True)
    gateway = JavaGateway(gateway_parameters=parameters)
    properties = {"uri": f"jdbc:sqlite:{catalog_file}", "warehouse": str(warehouse)}
    if s3:
        properties |= {"io-impl": "org.apache.iceberg.aws.s3.S3FileIO", **s3}
    try:
        yield f"http://127.0.0.1:{_serve(gateway.jvm, properties)}"
    finally:
        gateway.close()
        process.terminate()
        process.wait()


def _serve(jvm: Any, properties: Mapping[str, str]) -> int:
    iceberg, jetty = jvm.org.apache.iceberg, jvm.org.eclipse.jetty
    catalog = iceberg.jdbc.JdbcCatalog()
    catalog.setConf(jvm.org.apache.hadoop.conf.Configuration())
    # One connection, so that commits that arrive together queue up rather than find a locked file.
    catalog.initialize("default", {**properties, "clients": "1", "jdbc.schema-version": "V1"})
    servlet = iceberg.rest.RESTCatalogServlet(iceberg.rest.RESTCatalogAdapter(catalog))
    handler = jetty.servlet.ServletContextHandler()
    handler.addServlet(jetty.servlet.ServletHolder(servlet), "/*")
    server = jetty.server.Server(jvm.java.net.InetSocketAddress("127.0.0.1", 0))
    server.setHandler(handler)
    server.start()
    return server.getURI().getPort()


def _fetch_jars() -> list[Path]:
    folder = maven.JARS / f"rest-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    goal = "dependency:copy-dependencies", f"-DoutputDirectory={folder}"
    maven.fetch(f"the jars that {POM} lists", folder / "fetched", "--file", POM, *goal)
    return sorted(folder.glob("*.jar"))
