"""Read a footer and its page headers into tables. The field ids are those of `structs`.

Whatever is unusual raises, or leaves a chunk not taken, and pyarrow then reads it or says why not.
"""

from typing import Any

from compaction_assets.parquet.compiled.loops.memory import (
    Bytes,
    Chunks,
    Footers,
    Leaves,
    Pages,
    Totals,
    address_of,
    exported,
    inlined,
    loop,
    part,
    require,
    scratch,
    signed,
)
from compaction_assets.parquet.compiled.loops.thrift import (
    MISSING,
    end_of_list,
    read_fields,
    read_struct,
    structs_in,
)
from compaction_assets.parquet.compiled.records import NOT_TAKEN, TOO_SMALL
from compaction_assets.parquet.format import structs

_CODECS = tuple(structs.CODECS)
_MAX_COUNT = 2**31 - 1
# Two levels and two indices; a span, its new index and its share of a growing dictionary.
_SLOT_WORK_BYTES, _ENTRY_WORK_BYTES = 10, 48


@exported
def scan_footer(data: Bytes, footers: Footers, chunks: Chunks) -> int:
    """Returns how many chunks it lists. Every row group has the same number."""
    numbers, places, footer = scratch(10), scratch(10), footers[0]
    own_numbers, own_places = scratch(4), scratch(4)
    at = read_fields(data, signed(0), numbers, places, signed(0), signed(4))
    footer.row_groups, at = structs_in(data, at)
    done = rows = 0
    for row_group in range(footer.row_groups):
        at = read_fields(data, at, own_numbers, own_places, signed(0), signed(1))
        count, at = structs_in(data, at)
        require(done == row_group * count)
        if done + count > len(chunks):
            return TOO_SMALL
        for position in range(done, done + count):
            at = _read_chunk(data, at, chunks[position])
        at = read_fields(data, at, own_numbers, own_places, signed(1), signed(MISSING))
        require(0 <= own_numbers[3] <= _MAX_COUNT and own_places[1] == MISSING)
        for position in range(done, done + count):
            chunks[position].rows = own_numbers[3]
        done, rows = done + count, rows + own_numbers[3]
    read_fields(data, at, numbers, places, signed(4), signed(MISSING))
    require(places[8] == MISSING and places[9] == MISSING)  # Encryption.
    require(rows == numbers[3] and places[4] == MISSING)
    footer.rows, footer.schema_at, footer.schema_end = rows, places[2], end_of_list(data, places[2])
    footer.pairs_at = footer.pairs_end = 0
    if places[5] != MISSING:
        footer.pairs_at, footer.pairs_end = places[5], end_of_list(data, places[5])
    return done


@loop
def _read_chunk(data: Bytes, at: int, chunk: Any) -> int:
    own_numbers, own_places, numbers, places = scratch(10), scratch(10), scratch(17), scratch(17)
    at = read_fields(data, at, own_numbers, own_places, signed(0), signed(3))
    at = read_struct(data, at, numbers, places)
    end = read_fields(data, at, own_numbers, own_places, signed(3), signed(MISSING))
    # In another file, described twice, or encrypted.
    require(max(own_places[1], own_places[3], own_places[8], own_places[9]) == MISSING)
    chunk.type, chunk.codec, chunk.slots = numbers[1], numbers[4], numbers[5]
    chunk.start = numbers[11] if 0 < numbers[11] < numbers[9] else numbers[9]
    require(0 <= chunk.start < -MISSING and 0 <= numbers[7] < -MISSING)
    chunk.end, chunk.text_bytes = chunk.start + numbers[7], 0
    if places[16] != MISSING:
        read_struct(data, places[16], numbers, places)
        chunk.text_bytes = max(numbers[1], 0)
    return end


@exported
def scan_pages(
    data: Bytes,
    offset: int,
    chunks: Chunks,
    leaves: Leaves,
    pages: Pages,
    max_work_bytes: int,
    copied_codec: int,
    least_copied_bytes: int,
) -> int:
    """For one row group, which `data` holds from the file's `offset` on. Returns the page count."""
    require(len(chunks) == len(leaves))
    done = 0
    for position in range(len(chunks)):
        chunk, leaf = chunks[position], leaves[position]
        chunk.leaf, chunk.first_page, chunk.page_count = NOT_TAKEN, done, 0
        chunk.checksums = chunk.copyable_bytes = chunk.work_bytes = 0
        if leaf.position == NOT_TAKEN or chunk.type != leaf.type or chunk.codec not in _CODECS:
            continue
        stored = part(data, chunk.start - offset, chunk.end - chunk.start)
        at = slots = 0
        while slots < chunk.slots:
            if done == len(pages):
                return TOO_SMALL
            at = _read_page(stored, at, chunk.codec, leaf, pages[done])
            slots += 0 if pages[done].type == structs.DICTIONARY_PAGE else pages[done].slots
            done += 1
        require(slots == chunk.slots and slots >= chunk.rows)
        require(slots == chunk.rows or leaf.max_repetition > 0)
        own = part(pages, chunk.first_page, done - chunk.first_page)
        if _add_up(own, leaf, chunk) and chunk.work_bytes <= max_work_bytes:
            chunk.leaf, chunk.page_count = leaf.position, len(own)
            if chunk.codec == copied_codec:
                chunk.copyable_bytes = _copyable_bytes(own, leaf, least_copied_bytes)
    return done


@exported
def add_up_taken(chunks: Chunks, totals: Totals) -> int:
    total = totals[0]
    for position in range(len(chunks)):
        chunk = chunks[position]
        if chunk.leaf != NOT_TAKEN:
            total.size_bytes += chunk.end - chunk.start
            total.text_bytes += chunk.text_bytes
            total.checksums += chunk.checksums
    return 0


@loop
def _read_page(data: Bytes, at: int, codec: int, leaf: Any, page: Any) -> int:
    numbers, places = scratch(9), scratch(9)
    at = read_struct(data, at, numbers, places)
    page.type, size_bytes, body = numbers[1], numbers[2], part(data, at, numbers[3])
    page.address, page.body_bytes = address_of(body), len(body)
    page.checksum = -1 if numbers[4] == MISSING else numbers[4] & 0xFFFFFFFF
    page.nulls = page.repetition_bytes = page.definition_bytes = 0
    page.is_packed = codec != 0
    if page.type == structs.DATA_PAGE_V2:
        read_struct(data, places[8], numbers, places)
        page.encoding, page.definition_bytes, page.repetition_bytes = (
            numbers[4],
            numbers[5],
            numbers[6],
        )
        page.nulls, page.is_packed = numbers[2], codec != 0 and numbers[7] != 0
        require(0 <= numbers[5] <= len(body) and 0 <= numbers[6] <= len(body))
    else:
        require(page.type in (structs.DATA_PAGE, structs.DICTIONARY_PAGE))
        read_struct(data, places[5 if page.type == structs.DATA_PAGE else 7], numbers, places)
        page.encoding = numbers[2]
        if page.type == structs.DATA_PAGE:
            require(numbers[3] == structs.RLE or leaf.max_definition == 0)
            require(numbers[4] == structs.RLE or leaf.max_repetition == 0)
    level_bytes = page.repetition_bytes + page.definition_bytes
    page.slots, page.stored_bytes = numbers[1], len(body) - level_bytes
    require(0 <= page.slots <= _MAX_COUNT and level_bytes <= size_bytes <= _MAX_COUNT)
    page.size_bytes = size_bytes - level_bytes
    if page.size_bytes == 0:
        # Writers disagree on whether nothing is compressed to something.
        page.is_packed = page.stored_bytes = 0
    require(page.stored_bytes > 0 if page.is_packed else page.stored_bytes == page.size_bytes)
    return at + len(body)


@inlined
def holds_entries(page: Any) -> bool:
    return bool(page.type == structs.DICTIONARY_PAGE or page.encoding == structs.PLAIN)


@loop
def _add_up(pages: Pages, leaf: Any, chunk: Any) -> bool:
    """Totals a chunk's pages, and says whether their encodings are all known."""
    chunk.entries = chunk.packed_bytes = chunk.unpacked_bytes = chunk.loose_bytes = 0
    chunk.has_loose_entries = entry_bytes = text_bytes = 0
    is_boolean = leaf.type == structs.BOOLEAN
    for position in range(len(pages)):
        page = pages[position]
        if page.type == structs.DICTIONARY_PAGE:
            is_plain = page.encoding in (structs.PLAIN, structs.PLAIN_DICTIONARY)
            if position or is_boolean or not is_plain:
                return False
            chunk.entries, entry_bytes = page.slots, page.size_bytes // max(page.slots, 1)
        elif page.encoding == structs.PLAIN:
            chunk.entries += 0 if is_boolean else page.slots
        elif page.encoding in structs.DICTIONARY_ENCODINGS:
            require(pages[0].type == structs.DICTIONARY_PAGE)
            text_bytes += 0 if leaf.width else page.slots * entry_bytes
        elif page.encoding != structs.RLE or not is_boolean:
            return False
        chunk.checksums += page.checksum >= 0
        chunk.loose_bytes += page.repetition_bytes + page.definition_bytes
        if page.is_packed:
            chunk.packed_bytes += page.stored_bytes
            chunk.unpacked_bytes += page.size_bytes
        else:
            chunk.loose_bytes += page.size_bytes
            chunk.has_loose_entries |= holds_entries(page) and page.size_bytes > 0
    # Text that repeats may have to be written plain. Older writers do not say how long it is.
    chunk.text_bytes = min(chunk.text_bytes or text_bytes, 2**40) if text_bytes else 0
    chunk.work_bytes = (
        chunk.packed_bytes
        + 3 * (chunk.unpacked_bytes + chunk.loose_bytes)
        + _SLOT_WORK_BYTES * chunk.slots
        + _ENTRY_WORK_BYTES * chunk.entries
        + chunk.text_bytes // 4
    )
    return True


@loop
def _copyable_bytes(pages: Pages, leaf: Any, least_bytes: int) -> int:
    """The size of its pages if they look fit for `page_copy`, which has the last word."""
    size_bytes = count = unmatched_entries = 0
    for position in range(len(pages)):
        page = pages[position]
        if holds_entries(page):
            size_bytes, count = size_bytes + page.size_bytes, count + 1
            unmatched_entries += page.slots if page.type == structs.DICTIONARY_PAGE else 0
        elif leaf.max_repetition or (leaf.max_definition and page.type == structs.DATA_PAGE):
            return 0
        else:
            unmatched_entries -= page.slots - page.nulls
    return size_bytes if size_bytes >= count * least_bytes and not unmatched_entries else 0
