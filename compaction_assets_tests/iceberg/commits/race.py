"""A fragmented table, a rival who writes to it, and a view of what our commit reads and writes."""

from collections import Counter

from compaction_assets import Policy, prepare
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.staging import committing, recovery
from compaction_assets.staging.records import StagingArea
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.event_files import EventFiles
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO
from compaction_assets_tests.kit.rival import Rival

NO_WAITS = {"commit.retry.min-wait-ms": "0", "commit.status-check.min-wait-ms": "0"}
# Two manifests are shared by inputs and bystanders, one has only an input, one only a bystander.
LAYOUT = (("Oslo", "Rome"), ("Oslo", "Rome"), ("Oslo",), ("Rome",))


class Race:
    """Oslo's files are compacted, and the others stand by."""

    def __init__(self, lake, layout=LAYOUT, *, version=2, properties=None):
        self.lake = lake
        properties = {"format-version": str(version), **NO_WAITS, **(properties or {})}
        self.table = lake.create(partition_by=["city"], properties=properties)
        self.rival = Rival(lake.catalog, self.table.name(), summaries=True)
        self.files = EventFiles(self.rival)
        self.rival.stream(self.files.layout(layout), snapshot_each=len(layout) < 10)
        self.inputs, self.bystanders = [], []
        for file in reversed(self.rival.live()):
            (self.inputs if file.partition == ("Oslo",) else self.bystanders).append(file.as_new())
        self.requests = []
        self.io = FaultyFileIO.on(self.table, lambda *request: self.requests.append(request))
        self.catalog = FaultyCatalog.on(self.table)

    def prepare(self, **options):
        before = self.lake.on_disk()
        policy = Policy(**{"where": "city = 'Oslo'", "min_input_files": 2, **options})
        self.staged = prepare(self.table, policy)
        self.outputs = sorted(p for p in self.lake.on_disk() - before if p.endswith(".parquet"))
        assert self.outputs
        return self.staged

    def overtake(self, *changes):
        """Make one change just ahead of each attempt, and note requests only from the last on."""

        def before(attempt):
            if attempt <= len(changes):
                changes[attempt - 1]()
                self.requests.clear()

        self.catalog.before = before

    def append(self):
        self.rival.add(self.files.data("Oslo"))

    def elsewhere(self):
        """A store that shares nothing with the planner but storage, and the records in it."""
        store = StagingArea(IcebergTarget.open(self.table, Policy()))
        return store, recovery.survey(store, "main").staged

    def commit_elsewhere(self):
        return committing.commit(*self.elsewhere())

    def ids(self):
        return reader.ids(self.rival.head)

    def live(self):
        return {file.location for file in self.rival.live()}

    def listed(self):
        return {row["manifest_path"] for row in self.rival.manifests()}

    def manifests(self, verb):
        return self._counted(verb, lambda name: name.endswith(".avro") and not _is_list(name))

    def lists(self, verb):
        return self._counted(verb, _is_list)

    def data_files(self, verb):
        return self._counted(verb, lambda name: name.endswith(".parquet"))

    def orphans(self):
        """Files that we wrote, and that are still there though no snapshot uses them."""
        used = reader.needed_by(self.rival.table)
        on_disk = self.lake.on_disk()
        assert used <= on_disk, "a snapshot's file is missing"
        return (set(self.io.creates) & on_disk) - used

    def _counted(self, verb, test):
        return Counter(path for seen, path in self.requests if seen == verb and test(path))


def _is_list(location):
    return "/snap-" in location or location.endswith("-list.avro")
