"""Parquet's footer, page headers and page index, under the names in its Thrift definition.

Encryption and geospatial statistics are left out on purpose: a file that has them is unfamiliar.
"""

from compaction_assets.parquet.format.compact_protocol import (
    ABSENT,
    I8,
    I16,
    I32,
    I64,
    Struct,
    describe_structs,
)

MAGIC = b"PAR1"

BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY = range(8)
REQUIRED, OPTIONAL, REPEATED = range(3)
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, BIT_PACKED, RLE_DICTIONARY = 0, 2, 3, 4, 8
DICTIONARY_ENCODINGS = (PLAIN_DICTIONARY, RLE_DICTIONARY)
UNORDERED, ASCENDING, DESCENDING = range(3)
CODECS = {0: "none", 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4"}
"""By number, as pyarrow's writer names them. Its "lz4" is the raw kind."""


class Empty(Struct):
    pass


class DecimalType(Struct):
    scale: I32
    precision: I32


class TimeUnit(Struct):
    millis: Empty | None = None
    micros: Empty | None = None
    nanos: Empty | None = None


class TimeType(Struct):
    is_adjusted_to_utc: bool
    unit: TimeUnit


class IntType(Struct):
    bit_width: I8
    is_signed: bool


class VariantType(Struct):
    specification_version: I8 | None = None


class SpatialType(Struct):
    crs: bytes | None = None
    algorithm: I32 | None = None


class LogicalType(Struct):
    string: Empty | None = None
    map: Empty | None = None
    list: Empty | None = None
    enum: Empty | None = None
    decimal: DecimalType | None = None
    date: Empty | None = None
    time: TimeType | None = None
    timestamp: TimeType | None = None
    interval: Empty | None = None
    integer: IntType | None = None
    unknown: Empty | None = None
    json: Empty | None = None
    bson: Empty | None = None
    uuid: Empty | None = None
    float16: Empty | None = None
    variant: VariantType | None = None
    geometry: SpatialType | None = None
    geography: SpatialType | None = None


class SchemaElement(Struct, kw_only=True):
    type: I32 | None = None
    type_length: I32 | None = None
    repetition_type: I32 | None = None
    name: bytes
    num_children: I32 | None = None
    converted_type: I32 | None = None
    scale: I32 | None = None
    precision: I32 | None = None
    field_id: I32 | None = None
    logical_type: LogicalType | None = None


class Statistics(Struct):
    max: bytes | None = None
    min: bytes | None = None
    null_count: I64 | None = None
    distinct_count: I64 | None = None
    max_value: bytes | None = None
    min_value: bytes | None = None
    is_max_value_exact: bool | None = None
    is_min_value_exact: bool | None = None
    nan_count: I64 | None = None


class SizeStatistics(Struct):
    unencoded_byte_array_data_bytes: I64 | None = None
    repetition_level_histogram: list[I64] | None = None
    definition_level_histogram: list[I64] | None = None


class KeyValue(Struct):
    key: bytes
    value: bytes | None = None


class PageEncodingStats(Struct):
    page_type: I32
    encoding: I32
    count: I32


class ColumnMetaData(Struct, kw_only=True):
    type: I32
    encodings: list[I32]
    path_in_schema: list[bytes]
    codec: I32
    num_values: I64
    total_uncompressed_size: I64
    total_compressed_size: I64
    key_value_metadata: list[KeyValue] | None = None
    data_page_offset: I64
    index_page_offset: I64 | None = None
    dictionary_page_offset: I64 | None = None
    statistics: Statistics | None = None
    encoding_stats: list[PageEncodingStats] | None = None
    bloom_filter_offset: I64 | None = None
    bloom_filter_length: I32 | None = None
    size_statistics: SizeStatistics | None = None

    @property
    def start(self) -> int:
        # Some writers give the dictionary's offset as 0 when there is none.
        return min(self.dictionary_page_offset or self.data_page_offset, self.data_page_offset)

    @property
    def end(self) -> int:
        return self.start + self.total_compressed_size


class ColumnChunk(Struct, kw_only=True):
    file_path: bytes | None = None
    file_offset: I64
    meta_data: ColumnMetaData = ABSENT
    """An encrypted column may lack it."""
    offset_index_offset: I64 | None = None
    offset_index_length: I32 | None = None
    column_index_offset: I64 | None = None
    column_index_length: I32 | None = None


class SortingColumn(Struct):
    column_idx: I32
    descending: bool
    nulls_first: bool


class RowGroup(Struct):
    columns: list[ColumnChunk]
    total_byte_size: I64
    num_rows: I64
    sorting_columns: list[SortingColumn] | None = None
    file_offset: I64 | None = None
    total_compressed_size: I64 | None = None
    ordinal: I16 | None = None


class ColumnOrder(Struct):
    type_order: Empty | None = None
    ieee_754_total_order: Empty | None = None


class FileMetaData(Struct):
    version: I32
    schema: list[SchemaElement]
    num_rows: I64
    row_groups: list[RowGroup]
    key_value_metadata: list[KeyValue] | None = None
    created_by: bytes | None = None
    column_orders: list[ColumnOrder] | None = None


class PageLocation(Struct):
    offset: I64
    compressed_page_size: I32
    first_row_index: I64


class OffsetIndex(Struct):
    page_locations: list[PageLocation]


class ColumnIndex(Struct):
    null_pages: list[bool]
    min_values: list[bytes]
    max_values: list[bytes]
    boundary_order: I32
    null_counts: list[I64] | None = None


class BloomFilterHeader(Struct):
    """Only to be read. The fields that follow each have one possible value."""

    num_bytes: I32


class DataPageHeader(Struct):
    num_values: I32
    encoding: I32
    definition_level_encoding: I32
    repetition_level_encoding: I32
    statistics: Statistics | None = None


class DictionaryPageHeader(Struct):
    num_values: I32
    encoding: I32
    is_sorted: bool | None = None


class DataPageHeaderV2(Struct):
    num_values: I32
    num_nulls: I32
    num_rows: I32
    encoding: I32
    definition_levels_byte_length: I32
    repetition_levels_byte_length: I32
    is_compressed: bool | None = None
    statistics: Statistics | None = None


class PageHeader(Struct):
    type: I32
    uncompressed_page_size: I32
    compressed_page_size: I32
    crc: I32 | None = None
    data_page_header: DataPageHeader | None = None
    index_page_header: Empty | None = None
    dictionary_page_header: DictionaryPageHeader | None = None
    data_page_header_v2: DataPageHeaderV2 | None = None


describe_structs()
