import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

from nnfactor.io import read, write_table

CLEAN = "gene,a,b\nTP53,1.5,2\nNA,,1200\nMYC,3,\n"
VALUES = [[1.5, 2], [np.nan, 1200], [3, np.nan]]


@pytest.fixture
def table(tmp_path):
    def table(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name, **options)

    return table


def labels(named):
    return [None if axis.labels is None else axis.labels.tolist() for axis in named.axes]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.rstrip(), {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n"), {}),
        (",,\n" + CLEAN.replace("\n", "\n,,\n  \n"), {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        (CLEAN.replace("\n", ",\n").replace("b,", "b"), {}),
        (CLEAN.replace(",", " , "), {}),
        ('"gene","a","b"\n"TP53","1.5","2"\n"NA","","1.2E3"\n"MYC","3","NA"\n', {}),
        (CLEAN.replace(",,", ", NA ,").replace("1.5", ' "1.5"'), {}),
        (CLEAN.replace(",", "\t"), {"name": "table.TSV"}),
        (CLEAN.replace(",", "\t"), {"sep": r"\t"}),
        ("gene   a  b\nTP53 1.5  2\nNA   NA 1200\nMYC 3 NA\n", {"sep": " "}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "table.csv.gz"}),
        (CLEAN.replace(",", ";").replace(".", ","), {"sep": ";", "decimal": ","}),
        ('A "title\n\n' + CLEAN, {"skip_rows": 1}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_saved_forms_give_the_clean_result(table, content, options):
    named = table(content, **options)
    assert_array_equal(named.values, VALUES)
    assert labels(named) == [["TP53", "NA", "MYC"], ["a", "b"]]
    assert named.axes[0].name == "gene"


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN.replace(",", ";"), {}, "sep=';' .--sep"),
        (CLEAN.replace(",", ";").replace(".", ","), {}, "--sep"),
        (CLEAN.replace(",", ";").replace(".", ","), {"sep": ";"}, "line 2, column 2.*decimal=',' .--decimal"),
        ("a;b\n1,5;2\n2,5;3\n", {"sep": ";"}, "first column"),
        ("g;a;b\nx;1.234;2,5\n", {"sep": ";", "decimal": ","}, "'1.234'.*thousands"),
        ('g,a,b\nx,"1,234.5",2\n', {}, "thousands"),
        ("Counts\n" + CLEAN, {}, "skip_rows=1 .--skip-rows"),
        ("Counts, 2020\n" + CLEAN, {}, "--skip-rows"),
        ("Counts,,\n" + CLEAN, {}, "--skip-rows"),
        ("Counts,,\ngene,1,2\nx,3,4\n", {"header": True}, "--skip-rows"),
        ("Counts,,\nid,1,2\n7,3,4\n", {}, "--skip-rows"),
        (CLEAN + "x,1\n", {}, "line 5 has 2"),
        ('g,a,b\n"two\nlines",1,2\n"x,y",1\n', {}, "line 4 has 2"),
        (CLEAN + '"x,y",1\n', {}, "line 5 has 2"),
        ("Counts, 2020\n" + CLEAN + "x,1\n", {"skip_rows": 1}, "line 6 has 2"),
        ('g,a,b\nx,"1,5",2\ny,1\n', {"decimal": ","}, "line 3 has 2"),
        ("g a b\nx  1 2\ny 1\n", {"sep": " "}, "line 3 has 2"),
        ("g,a,b\n\u012c,1,2\ny,1\n".encode("utf-16"), {"encoding": "utf-16"}, "line 3 has 2"),
        ("1.5 2\n3 4\n", {"name": "savetxt.txt"}, "sep=' '"),
        (CLEAN.replace(",", "\t"), {}, r"sep='\\t'"),
        ("a,b\nTrue,False\nFalse,True\n", {}, "first column"),
        (CLEAN + "x,1,2,3\n", {}, "line 5 has 4"),
        (CLEAN + "x,1,n.d.\n", {}, "line 5, column 3 holds 'n.d.'"),
        (CLEAN + "x,1,1_000\n", {}, "'1_000'"),
        ("a,b\n1,2\nn.d.,3\n4,5\n", {}, "first column"),
        ("gene,2019,2020\nx,1,2\n", {}, "header=True .--header.*header=False .--no-header"),
        ("id,a,b\n7,1,2\n", {}, "row_names=True .--row-names.*row_names=False .--no-row-names"),
        ("1,2\n3,4\n", {}, "first row.*first column"),
        (",2\n3,4\n", {}, "first row.*first column"),
        ("g,a\né,1\n".encode("cp1252"), {}, "--encoding"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], {"name": "cut.csv.gz"}, "ended"),
        ("1,2\n3,4,5\n6,7,8\n", {}, "first row"),
        (CLEAN + "Total,4.5,1202\n", {}, "last row, 'Total', is the sum"),
        ("g,a,b,Sum\nx,1,2,3\ny,4,5,9\n", {}, "last column, 'Sum', is the sum"),
        ("gene,a,b\n", {}, "no data"),
        ("\n\n", {}, "no rows"),
        (CLEAN, {"skip_rows": 9}, "no rows after skip_rows"),
        (CLEAN, {"skip_rows": -1}, "0 or more"),
        (CLEAN, {"sep": ";;"}, "one ASCII character"),
        (CLEAN, {"encoding": "klingon"}, "unknown"),
        (CLEAN, {"key": "X"}, "--key.* does not apply"),
    ],
)
def test_faulty_or_ambiguous_tables_name_the_cause(table, content, options, cause):
    with pytest.raises(ValueError, match=cause) as error:
        table(content, **options)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "options", "names"),
    [
        ("1,2\n3,4\n", {"header": False, "row_names": False}, [None, None]),
        ("a,b\n1,2\n3,4\n", {"row_names": False}, [None, ["a", "b"]]),
        ("x,1,2\ny,3,4\n", {"header": False}, [["x", "y"], None]),
        ("g,01,2.50\nx,1,2\ny,3,4\n", {"header": True}, [["x", "y"], ["01", "2.50"]]),
        ("id,5,6\n007,1,2\n1e3,3,4\n", {"row_names": True}, [["007", "1e3"], ["5", "6"]]),
        (",a,a\n0,1,2\n0,3,4\n", {}, [["0", "0"], ["a", "a"]]),
        (",0,1\n0,1,2\n1,3,4\n", {}, [["0", "1"], ["0", "1"]]),
        (",5,6\nx,1,2\ny,3,4\n", {}, [["x", "y"], ["5", "6"]]),
        ('"5","6"\n"1",1,2\n"2",3,4\n', {"header": True}, [["1", "2"], ["5", "6"]]),
        ("day,a,b\n2020-01-01,1,2\n2020-01-02,3,4\n", {}, [["2020-01-01", "2020-01-02"], ["a", "b"]]),
    ],
)
def test_names_are_kept_as_written(table, content, options, names):
    named = table(content, **options)
    assert_array_equal(named.values, [[1, 2], [3, 4]])
    assert labels(named) == names


def test_a_row_of_missing_values_is_not_a_blank_row(table):
    named = table("1,2\nnan,nan\n,\n3,4\n", header=False, row_names=False)
    assert_array_equal(named.values, [[1, 2], [np.nan, np.nan], [3, 4]])


def test_a_named_empty_column_stays(table):
    assert_array_equal(table("g,a,b\nx,1,\ny,2,\n").values, [[1, np.nan], [2, np.nan]])
    assert_array_equal(table("a,b\nx,1,NA\ny,2,NA\n").values, [[1, np.nan], [2, np.nan]])


def test_a_word_that_is_not_a_total_stays(table):
    assert table(CLEAN + "total,1,2\n").values.shape == (4, 2)


def test_integers_beyond_64_bits(table):
    assert_allclose(table(f"g,a,b\nx,{10**30},1\n").values, [[1e30, 1]])


NAMES = st.text('ab1é ,;\t"\n', min_size=1, max_size=5).map(str.strip).filter(bool)


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(1e-3, 1e9) | st.just(np.nan)),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.data(),
)
def test_what_pandas_writes_comes_back(tmp_path, values, dialect, data):
    names = [data.draw(st.lists(NAMES, min_size=size, max_size=size)) for size in values.shape]
    options = dict(zip(("sep", "decimal"), dialect, strict=True))
    pd.DataFrame(values, *names).to_csv(tmp_path / "t.csv", **options)
    named = read(tmp_path / "t.csv", header=True, row_names=True, **options)
    assert_allclose(named.values, values, rtol=1e-12)
    assert labels(named) == names


def test_written_formulas_stay_text(tmp_path):
    frame = pd.DataFrame(
        {"=SUM(A1)": [-1.5, 2, 3, 4], "note": ["@x", "ok", "\t=1", "a\r=1"], -2: pd.Categorical(["+k"] * 4)},
        index=pd.Index(["=1+1", "-a", -3, "b=c"], name="+id"),
    )
    before = frame.copy()
    write_table(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [
            ["'+id", "'=SUM(A1)", "note", "-2"],
            ["'=1+1", "-1.5", "'@x", "'+k"],
            ["'-a", "2.0", "ok", "'+k"],
            ["-3", "3.0", "'\t=1", "'+k"],
            ["b=c", "4.0", "a\r=1", "'+k"],
        ]
    pd.testing.assert_frame_equal(frame, before)


def test_written_multilevel_names_stay_text(tmp_path):
    index = pd.MultiIndex.from_tuples([("=a", "@b")], names=["-c", "d"])
    write_table(pd.DataFrame({"v": [1]}, index), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["'-c,d,v", "'=a,'@b,1"]
