"""Pages that are corrupt are refused, and pages that cannot be proved right are not copied."""

import struct

import pytest

from compaction_assets.parquet.format import compact_protocol, structs
from compaction_assets.parquet.read.source import BadFileError
from compaction_assets_tests.parquet.files import (
    DOUBLES,
    LISTS,
    LONGS,
    TEXTS,
    Dissected,
    merged,
    read,
    table_of,
    write_with_pyarrow,
)

VALUES = list(range(100, 200))
UNFAMILIAR = "unfamiliar encoding or metadata"
# Field 100, a 32-bit number, and the end of the struct.
UNKNOWN_FIELD = b"\x05\xc8\x01\x02\x00"

pytestmark = pytest.mark.usefixtures("small_pages_are_copied")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.parquet"


def dissected(path, schema=LONGS, values=VALUES, **options):
    options = {"use_dictionary": False, "max_rows_per_page": 50, **options}
    file = Dissected.of(write_with_pyarrow(path, table_of(schema, values), **options))
    assert merged(schema, [path], codec=options.get("compression", "zstd")).bytes_copied
    return file


def assert_encoded_again(path, reason):
    result = merged(LONGS, [path])
    assert (result.bytes_copied, list(result.bytes_not_copied)) == (0, [reason])
    assert read(result.files[0].location)["x"].to_pylist() == VALUES


@pytest.mark.parametrize("copy_pages", [True, False])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_page_that_fails_its_checksum_is_refused(path, use_dictionary, copy_pages):
    file = dissected(
        path, write_page_checksum=True, use_dictionary=use_dictionary, compression="none"
    )
    page = file.pages[0][0]
    page[1] = page[1][:-1] + b"\x01"

    with pytest.raises(BadFileError, match=rf"{path}: .*checksum"):
        merged(LONGS, [file.save(path)], copy_pages=copy_pages, codec="none")


@pytest.mark.parametrize("copy_pages", [True, False])
@pytest.mark.parametrize("change", [-1, 1])
def test_page_headers_that_do_not_add_up_to_the_rows_are_refused(path, change, copy_pages):
    file = dissected(path, data_page_version="1.0")
    file.headers[1].data_page_header.num_values += change

    with pytest.raises(BadFileError, match=f"hold {100 + change} values"):
        merged(LONGS, [file.save(path)], copy_pages=copy_pages)


def test_indices_past_the_end_of_a_dictionary_are_refused(path):
    file = Dissected.of(write_with_pyarrow(path, table_of(TEXTS, ["a", "b", "c", "d"] * 25)))
    file.headers[0].dictionary_page_header.num_values = 3

    with pytest.raises(BadFileError):
        merged(TEXTS, [file.save(path)])


def test_a_list_with_more_rows_than_its_row_group_does_not_shift_later_rows(path):
    file = dissected(path, LISTS, [[n, -n] for n in VALUES], data_page_version="1.0")
    file.footer.num_rows = file.footer.row_groups[0].num_rows = 99

    with pytest.raises(BadFileError, match="more values than its rows"):
        merged(LISTS, [file.save(path)])


def test_a_page_with_a_wrong_uncompressed_size_is_not_passed_on(path):
    file = dissected(path, data_page_version="1.0")
    file.headers[1].uncompressed_page_size -= 1

    with pytest.raises(BadFileError):
        merged(LONGS, [file.save(path)])


@pytest.mark.parametrize("claimed", structs.CODECS)
def test_pages_of_another_codec_than_the_footer_names_are_not_passed_on(path, claimed):
    codec = structs.CODECS[claimed]
    actual = "gzip" if codec == "zstd" else "zstd"
    file = dissected(path, data_page_version="1.0", compression=actual)
    file.chunks[0].codec = claimed

    with pytest.raises(BadFileError):
        merged(LONGS, [file.save(path)], codec=codec)


def test_an_unknown_footer_field_stops_copying(path):
    dissected(path).save(path, lambda footer: footer[:-1] + UNKNOWN_FIELD)

    assert_encoded_again(path, UNFAMILIAR)


def test_an_unknown_page_header_field_stops_copying(path):
    file = dissected(path)
    file.pages[0][1][0] = compact_protocol.encode(file.headers[1])[:-1] + UNKNOWN_FIELD

    assert_encoded_again(file.save(path), UNFAMILIAR)


@pytest.mark.parametrize(
    ("field", "value"),
    [("column_orders", None), ("created_by", b"parquet-cpp-arrow version 5.0.0")],
)
def test_bounds_that_an_old_writer_may_have_got_wrong_stop_copying(path, field, value):
    file = dissected(path)
    setattr(file.footer, field, value)

    assert_encoded_again(file.save(path), UNFAMILIAR)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("null_count", None),
        ("null_count", 1),
        ("min_value", None),
        ("min_value", bytes(9)),
        ("min_value", struct.pack("<q", 1000)),
    ],
)
def test_statistics_that_cannot_be_right_are_worked_out_afresh(path, field, value):
    file = dissected(path, data_page_version="2.0")
    setattr(file.chunks[0].statistics, field, value)

    assert_encoded_again(file.save(path), "no usable statistics")


def test_a_copied_bound_of_zero_encloses_both_zeros(path):
    file = dissected(path, DOUBLES, [0.0, -0.0])
    statistics = file.chunks[0].statistics
    statistics.min_value, statistics.max_value = struct.pack("<d", 0.0), struct.pack("<d", -0.0)

    result = merged(DOUBLES, [file.save(path)])

    assert result.bytes_copied
    assert repr(result.files[0].columns[0].bounds) == "(-0.0, 0.0)"
