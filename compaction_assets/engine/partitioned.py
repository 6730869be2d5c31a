"""Write rows that are sorted by partition. Few outputs are open at once, however many there are."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import chain, groupby, pairwise
from operator import call, itemgetter

import numpy as np
import pyarrow as pa

from compaction_assets import storage
from compaction_assets.engine.concatenation import Job
from compaction_assets.engine.sorter import Run
from compaction_assets.parquet.write.encoder import Encoder
from compaction_assets.parquet.write.output import WrittenFile
from compaction_assets.parquet.write.row_group import Segment

_HELD_SHARE = 0.03

_Files = tuple[WrittenFile, ...]


def write_partitions(
    job: Job,
    encoder: Encoder,
    batches: Run,
    segments_of: Callable[[Run], Iterable[Segment]],
    rows: Mapping[int, int],
    threads: int,
) -> _Files:
    """A batch's first column has its rows' partitions, of which `rows` has the sizes."""

    def write(number: int, own: Run) -> _Files:
        assert job.fan_out
        place = partial(job.next_location, job.fan_out.locator(number))
        return job.assemble(encoder, segments_of(own), place, rows[number])

    def tasks() -> Iterator[Callable[[], _Files]]:
        """A small partition is held whole for another thread. A large one is written here."""
        for number, pieces in groupby(_by_partition(batches), itemgetter(0)):
            own, held, size_bytes = (batch for _, batch in pieces), [], 0
            for batch in own:
                held.append(batch)
                if (size_bytes := size_bytes + batch.nbytes) > _HELD_SHARE * job.limits.work_bytes:
                    yield partial(tuple, write(number, chain(_drained(held), own)))
                    break
            else:
                yield partial(write, number, _drained(held))

    with closing(storage.concurrently(call, tasks(), threads)) as written:
        return tuple(chain.from_iterable(written))


def _drained(held: list[pa.RecordBatch]) -> Run:
    while held:
        yield held.pop(0)


def _by_partition(batches: Run) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        numbers = batch[0].to_numpy()
        cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(batch)]
        yield from ((int(numbers[start]), batch[start:stop]) for start, stop in pairwise(cuts))
