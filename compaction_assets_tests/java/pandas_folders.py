"""Write and read folders with pandas and GeoPandas. Runs in an environment of their own.

`write ROOT` makes a folder per case. `check ROOT` prints, as JSON, what is wrong with each.
"""

import json
import sys
from decimal import Decimal
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from geopandas.testing import assert_geodataframe_equal


def rows(start, count=4, **columns):
    return pd.DataFrame({"id": range(start, start + count), **columns})


def every_dtype(start, count):
    n = np.arange(start, start + count)
    holes = pd.Series(n % 3 > 0)
    moments = pd.to_datetime(n * 1_000_000_007_001)
    return rows(
        start,
        count,
        flag=n % 2 == 0,
        small=n.astype("uint8"),
        half=(n % 100).astype("float16"),
        real=pd.Series(n / 7).where(holes),
        masked=pd.Series(n, dtype="Int64").where(holes),
        masked_flag=pd.Series(n % 2 == 0, dtype="boolean").where(holes),
        masked_real=pd.Series(n / 7, dtype="Float32").where(holes),
        arrow=pd.Series(n, dtype="int32[pyarrow]").where(holes),
        text=pd.Series(n).astype("str").where(holes),
        string=pd.Series(n).astype("string").where(holes),
        blob=[b"\xff%d" % i for i in n],
        money=[Decimal(int(i)) / 100 + Decimal("0.001") for i in n],
        at=moments,
        at_s=moments.as_unit("s"),
        zoned=moments.tz_localize("UTC").tz_convert("Europe/Paris"),
        day=moments.date,
        span=pd.to_timedelta(n),
        period=moments.to_period("M"),
        interval=pd.arrays.IntervalArray.from_arrays(n, n + 1),
        label=pd.Categorical.from_codes(n % 3 - 1, ["z", "a", "unused"]),
        rank=pd.Categorical.from_codes(n % 3, ["mid", "low", "high"], ordered=True),
        items=[[int(i)] * (i % 3) for i in n],
        record=[{"a": int(i)} for i in n],
    )


def graded(start, values, categories, ordered=False):
    return rows(start, len(values), grade=pd.Categorical(values, categories, ordered=ordered))


def with_attrs(frame):
    frame.attrs = {"unit": "m"}
    return frame


def shapes(start, *geometries, crs="EPSG:4326"):
    return gpd.GeoDataFrame(rows(start, len(geometries)), geometry=list(geometries), crs=crs)


GRADES = ["low", "mid", "high", "unused"]
MANY = [f"grade {n}" for n in range(200)]
LINE = shapely.LineString([(-50, 1), (2, 60)])
CASES = {
    "every dtype": [every_dtype(0, 5), every_dtype(5, 3)],
    "every dtype, large": [every_dtype(0, 9000), every_dtype(9000, 9000)],
    "default index": [rows(0), rows(4, 7)],
    "named index": [rows(n, x=1.5).set_index(pd.Index(list("abcd"), name="key")) for n in (0, 4)],
    "unnamed index": [rows(n).set_axis([9, 3, n, 1]) for n in (0, 4)],
    "two-level index": [rows(n, a="k", b=range(4)).set_index(["a", "b"]) for n in (0, 4)],
    "time index": [rows(n).set_axis(pd.date_range("2026", periods=4, tz="UTC")) for n in (0, 4)],
    "named range index": [rows(n).set_axis(pd.RangeIndex(n, n + 4, name="key")) for n in (0, 4)],
    "sliced range index": [rows(0, 20)[5:9], rows(0, 20)[12:20:2]],
    "an index in one file": [rows(0), rows(4).set_axis([9, 3, 4, 1])],
    "named columns": [rows(n).rename_axis(columns="kind") for n in (0, 4)],
    "attrs": [with_attrs(rows(n)) for n in (0, 4)],
    "ordered categories": [
        graded(0, ["high", "mid"], GRADES, True),
        graded(2, ["mid", "low", None], GRADES, True),
    ],
    "growing categories": [graded(0, MANY[:100], MANY[:100]), graded(100, MANY[100:], MANY[100:])],
    "a new column": [rows(0), rows(4, extra=pd.array([2**60 + 1] * 4, "Int64"))],
    "a wider integer": [rows(0, x=pd.array([1] * 4, "Int8")), rows(4, x=pd.array([2**40] * 4))],
    "a column of None": [rows(0, x=None), rows(4, x="text")],
    "no rows": [every_dtype(0, 3)[:0], every_dtype(0, 3)],
    "shapes": [shapes(0, shapely.Point(100, -5), None), shapes(2, LINE)],
    "shapes with boxes": [shapes(0, shapely.Point(100, -5)), shapes(1, LINE)],
    "shapes as GeoArrow": [shapes(n, shapely.Point(n, -n), crs="EPSG:3857") for n in (0, 1)],
}
OPTIONS = {
    "shapes with boxes": {"write_covering_bbox": True},
    "shapes as GeoArrow": {"geometry_encoding": "geoarrow"},
}


def check(name, folder):
    is_geo = name.startswith("shapes")
    read = gpd.read_parquet if is_geo else pd.read_parquet
    originals = sorted((folder.parent.with_name("originals") / name).iterdir())
    frames = [read(path) for path in originals]
    frames = [frame for frame in frames if len(frame)]
    found = read(folder)
    if name == "an index in one file":
        assert list(found.sort_values("id").pop("__index_level_0__").dropna()) == [9, 3, 4, 1]
        found = found.drop(columns="__index_level_0__")
    if frames[0].index.name is None and isinstance(frames[0].index, pd.RangeIndex):
        expected = pd.concat(frames, ignore_index=True)
        assert found.index.equals(expected.index)
        found = found.sort_values("id", ignore_index=True)
    else:
        expected, found = pd.concat(frames), found.sort_values("id")
    if name == "growing categories":
        assert sorted(found["grade"].cat.categories) == sorted(MANY)
        expected["grade"] = expected["grade"].astype(found["grade"].dtype)
    if name == "a column of None":
        expected["x"] = expected["x"].astype("str")
    assert found.attrs == expected.attrs
    if is_geo:
        assert_geodataframe_equal(found, expected)
    else:
        pd.testing.assert_frame_equal(found, expected, check_exact=True, check_freq=False)
    if name == "shapes with boxes":
        assert list(gpd.read_parquet(folder, bbox=(99, -6, 101, -4))["id"]) == [0]


if __name__ == "__main__":
    command, root = sys.argv[1], Path(sys.argv[2])
    problems = {}
    for name, frames in CASES.items():
        if command == "write":
            for copy in ("originals", "compacted"):
                (root / copy / name).mkdir(parents=True)
                for number, frame in enumerate(frames):
                    frame.to_parquet(
                        root / copy / name / f"{number}.parquet", **OPTIONS.get(name, {})
                    )
            continue
        try:
            check(name, root / "compacted" / name)
        except Exception as error:
            problems[name] = repr(error)
    print(json.dumps(problems))
