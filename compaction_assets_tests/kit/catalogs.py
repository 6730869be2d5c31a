"""Catalogs in this process: one in memory, one that acts as a REST server, one that takes v3."""

import json
import uuid
from contextlib import contextmanager

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.table import CommitTableRequest, CommitTableResponse, Table, TableIdentifier
from pyiceberg.table.metadata import TableMetadataUtil, TableMetadataV3
from pyiceberg.table.update import RemoveSnapshotsUpdate, update_table_metadata
from pyiceberg.typedef import IcebergBaseModel

from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.kit.servers.fault_proxy import Answer, proxy

NAME = ("db", "events")


class MemoryCatalog:
    """pyiceberg's own requirements and updates, without a database's cost."""

    def __init__(self, metadata) -> None:
        self.name, self.properties = "memory", {}
        self.metadata, self._version = metadata, 0

    def load_table(self, identifier=NAME, io=None) -> Table:
        return Table(identifier, self.metadata, str(self._version), io, self)

    def commit_table(self, table, requirements, updates) -> CommitTableResponse:
        for requirement in requirements:
            requirement.validate(self.metadata)
        self.metadata = update_table_metadata(self.metadata, updates, False, str(self._version))
        self._version += 1
        return CommitTableResponse.model_construct(
            metadata=self.metadata, metadata_location=str(self._version)
        )

    def upgrade_to_3(self) -> None:
        """pyiceberg refuses the update that would do this."""
        fields = self.metadata.model_dump() | {"format-version": 3, "next-row-id": 0}
        self.metadata = TableMetadataV3.model_validate(fields)
        self._version += 1


def store(metadata, location: str) -> None:
    local(location).parent.mkdir(parents=True, exist_ok=True)
    local(location).write_text(IcebergBaseModel.model_dump_json(metadata))


class AnyVersionSqlCatalog(SqlCatalog):
    @staticmethod
    def _write_metadata(metadata, io, metadata_path) -> None:
        store(metadata, metadata_path)


@contextmanager
def rest_catalog_of(table, *endpoints):
    """pyiceberg's REST client, whose server on loopback only ever sends this table's file."""
    from pyiceberg.catalog.rest import RestCatalog

    def answer(request):
        if "/config" in request.path:
            body = {"defaults": {}, "overrides": {}, "endpoints": endpoints}
        else:
            metadata = json.loads(local(table.metadata_location).read_text())
            body = {"metadata-location": table.metadata_location, "metadata": metadata}
        return Answer(200, json.dumps(body).encode())

    with proxy(0, answer) as server:
        yield RestCatalog("rest", uri=server.uri)


class Server:
    """Holds one table. Requests pass through JSON, and snapshots are removed as Java does it."""

    def __init__(self, identifier, metadata) -> None:
        self.name, self.properties = "server", {}
        self._identifier, self._version = identifier, 0
        self._publish(metadata)

    def load_table(self, identifier) -> Table:
        if tuple(identifier) != self._identifier:
            raise NoSuchTableError(identifier)
        return Table(self._identifier, self._shown(), self.location, None, self)

    def list_namespaces(self, namespace=()):
        return [] if namespace else [self._identifier[:-1]]

    def list_tables(self, namespace):
        return [self._identifier]

    def commit_table(self, table, requirements, updates) -> CommitTableResponse:
        sent = CommitTableRequest(
            identifier=TableIdentifier(namespace=["db"], name=self._identifier[-1]),
            requirements=tuple(requirements),
            updates=tuple(updates),
        )
        request = CommitTableRequest.model_validate_json(sent.model_dump_json())
        for requirement in request.requirements:
            requirement.validate(self.metadata)
        parents = {s.snapshot_id: s.parent_snapshot_id for s in self.metadata.snapshots}
        for update in request.updates:
            if isinstance(update, RemoveSnapshotsUpdate):
                update.snapshot_ids[:] = [id for id in update.snapshot_ids if id in parents]
        new = update_table_metadata(self.metadata, request.updates, False, self.location)
        snapshots = [
            s.model_copy(
                update={"parent_snapshot_id": parents.get(s.snapshot_id, s.parent_snapshot_id)}
            )
            for s in new.snapshots
        ]
        gone = parents.keys() - {s.snapshot_id for s in snapshots}
        statistics = [file for file in new.partition_statistics if file.snapshot_id not in gone]
        self._publish(
            new.model_copy(update={"snapshots": snapshots, "partition_statistics": statistics})
        )
        return CommitTableResponse.model_construct(
            metadata=self.metadata, metadata_location=self.location
        )

    def read_again(self) -> None:
        self.metadata = TableMetadataUtil.parse_raw(local(self.location).read_text())

    def close(self) -> None:
        pass

    def _shown(self):
        if self.properties.get("snapshot-loading-mode") != "refs":
            return self.metadata
        heads = {ref.snapshot_id for ref in self.metadata.refs.values()}
        snapshots = [s for s in self.metadata.snapshots if s.snapshot_id in heads]
        return self.metadata.model_copy(update={"snapshots": snapshots})

    def _publish(self, metadata) -> None:
        folder = metadata.properties.get("write.metadata.path", f"{metadata.location}/metadata")
        self.location = f"{folder}/{self._version:05}-{uuid.uuid4()}.metadata.json"
        self.metadata, self._version = metadata, self._version + 1
        store(metadata, self.location)
