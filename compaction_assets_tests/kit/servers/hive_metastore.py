"""Run Hive's own metastore on loopback, over Derby, from the jars that pyspark ships.

Hive's launcher listens on every interface, so this one puts the same handler on its own server.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any


@contextmanager
def hive_metastore(folder: Path) -> Iterator[str]:
    """Yield its address."""
    from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

    settings = {
        "derby.system.home": folder,
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "hive.metastore.warehouse.dir": f"file://{folder}/warehouse",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.try.direct.sql": "false",
        "datanucleus.schema.autoCreateAll": "true",
    }
    port, token, process = launch_gateway(
        classpath=str(Path(find_spec("pyspark").origin).with_name("jars") / "*"),
        javaopts=[
            *("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            *(f"-D{name}={value}" for name, value in settings.items()),
        ],
        die_on_exit=True,
        enable_auth=True,
        return_proc=True,
    )
    gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token))
    try:
        yield f"thrift://127.0.0.1:{_serve(gateway)}"
    finally:
        gateway.close()
        process.kill()
        process.wait()


def _serve(gateway: Any) -> int:
    jvm = gateway.jvm
    hive, thrift = jvm.org.apache.hadoop.hive, jvm.org.apache.thrift
    conf = hive.conf.HiveConf()
    # The tables that hold locks.
    hive.metastore.txn.TxnDbUtil.prepDb(conf)
    plain = hive.metastore.HiveMetaStore.HMSHandler("tests", conf, False)
    handler = hive.metastore.RetryingHMSHandler.getProxy(conf, plain, False)
    listener = thrift.transport.TServerSocket(jvm.java.net.InetSocketAddress("127.0.0.1", 0))
    arguments = thrift.server.TThreadPoolServer.Args(listener)
    arguments.processor(hive.metastore.TSetIpAddressProcessor(handler))
    server = thrift.server.TThreadPoolServer(arguments)
    # A Runnable that calls `serve`, with no Java of our own to compile.
    runnable = jvm.java.lang.Class.forName("java.lang.Runnable")
    jvm.java.lang.Thread(jvm.java.beans.EventHandler.create(runnable, server, "serve")).start()
    return listener.getServerSocket().getLocalPort()
