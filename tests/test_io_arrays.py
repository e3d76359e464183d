import gc
import gzip
import json
import re

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

from nnfactor.io import read

CUBE = np.arange(24.0).reshape(2, 3, 4)
COUNTS = np.array([[0, 2, 0], [5, 0, 7]])


def test_npy_is_mapped_read_only(tmp_path):
    np.save(tmp_path / "a.npy", CUBE)
    named = read(str(tmp_path / "a.npy"))
    assert isinstance(named.values, np.memmap) and not named.values.flags.writeable
    assert_array_equal(named.values, CUBE)
    assert len(named.axes) == 3 and named.classes is None


def test_pickled_arrays_are_refused(tmp_path):
    objects = np.array([{}, {}])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects)
    zarr.create_array(tmp_path / "a.zarr", data=CUBE, zarr_format=2)
    metadata = tmp_path / "a.zarr" / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"compressor": {"id": "pickle"}}))
    for name in ("a.npy", "a.npz", "a.zarr"):
        with pytest.raises(ValueError, match=r"Python objects|[Pp]ickle[d=]"):
            read(tmp_path / name)


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_mat73(path, arrays):
    """MATLAB's layout: a 512-byte block that starts with its header, then HDF5 with reversed modes."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            if scipy.sparse.issparse(array):
                file.create_group(name).update(data=array.data, ir=array.indices, jc=array.indptr)
                file[name].attrs["MATLAB_sparse"] = np.uint64(array.shape[0])
            else:
                file[name] = array.T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
        file["title"] = np.array([[104], [105]], np.uint16)
        file["title"].attrs["MATLAB_class"] = np.bytes_("char")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


CONTAINERS = [
    ("a.npz", lambda path, arrays: np.savez(path, **arrays)),
    ("a.mat", lambda path, arrays: scipy.io.savemat(path, arrays | {"title": "hi"})),
    ("a.mat", save_mat73),
    ("a.h5", save_hdf5),
    ("a.zarr", lambda path, arrays: zarr.save_group(path, **arrays)),
]


@pytest.mark.parametrize(("name", "save"), CONTAINERS)
def test_the_only_array_needs_no_key(tmp_path, name, save):
    save(tmp_path / name, {"X": CUBE})
    assert_array_equal(read(tmp_path / name).values[:], CUBE)


@pytest.mark.parametrize(("name", "save"), CONTAINERS)
def test_several_arrays_are_listed(tmp_path, name, save):
    save(tmp_path / name, {"X": CUBE, "Y": COUNTS})
    assert_array_equal(read(tmp_path / name, key="Y").values[:], COUNTS)
    for key in (None, "Z"):
        with pytest.raises(ValueError, match=r"'X', 'Y' with key= \(--key\)"):
            read(tmp_path / name, key=key)


def test_hdf5_and_zarr_stay_lazy(tmp_path):
    save_hdf5(tmp_path / "a.hdf5", {"deep/X": CUBE})
    dataset = read(tmp_path / "a.hdf5", key="/deep/X").values
    gc.collect()
    assert isinstance(dataset, h5py.Dataset) and dataset.file.mode == "r"
    assert_array_equal(dataset[1], CUBE[1])
    zarr.create_array(tmp_path / "store", data=CUBE, dimension_names=["t", "y", "x"])
    named = read(tmp_path / "store")
    assert isinstance(named.values, zarr.Array) and named.values.read_only
    assert [axis.name for axis in named.axes] == ["t", "y", "x"]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npz", scipy.sparse.save_npz),
        ("a.npz", lambda path, array: scipy.sparse.save_npz(path, scipy.sparse.coo_matrix(array))),
        ("a.mat", lambda path, array: scipy.io.savemat(path, {"X": array})),
        ("a.mat", lambda path, array: save_mat73(path, {"X": array})),
        ("a.mtx", scipy.io.mmwrite),
    ],
)
def test_sparse_files_stay_sparse(tmp_path, name, save):
    save(tmp_path / name, scipy.sparse.csc_array(COUNTS))
    values = read(tmp_path / name).values
    assert isinstance(values, scipy.sparse.sparray)
    assert_array_equal(values.toarray(), COUNTS)


def market(path, field, value, layout="coordinate"):
    cells = f"1 2 2\n1 1 3\n1 2 {value}" if layout == "coordinate" else f"1 2\n3\n{value}"
    content = f"%%MatrixMarket matrix {layout} {field} general\n% 1,5 is an integer?\n{cells}\n".encode()
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("field", ["integer", "real"])
@pytest.mark.parametrize(
    "value",
    ["1,5", "1.0D+03", "5%", "1_000", "0x10", "1/2", "1\0", "1.2.3", "1-2", "1e2e3", "1e2.5", "1e", "1e+-2"],
)
@pytest.mark.parametrize(("name", "layout"), [("a.mtx", "array"), ("a.mtx.gz", "coordinate")])
def test_a_matrix_market_value_is_never_read_in_part(tmp_path, name, layout, field, value):
    with pytest.raises(ValueError, match=re.escape(f"line 5 holds {value!r}, not a number")):
        read(market(tmp_path / name, field, value, layout))


@pytest.mark.parametrize("field", ["integer", "real"])
@pytest.mark.parametrize("value", ["1.5", "1e+05", "2E-1", "-4", "NaN", "inf"])
def test_a_matrix_market_value_is_read_as_written(tmp_path, field, value):
    assert_array_equal(read(market(tmp_path / "a.mtx", field, value)).values.toarray(), [[3, float(value)]])


@pytest.mark.parametrize("field", ["integer", "real"])
@pytest.mark.parametrize("layout", ["array", "coordinate"])
def test_a_matrix_market_value_with_a_space_is_refused(tmp_path, layout, field):
    with pytest.raises(ValueError, match=r"line 5 holds '.*1 000'"):
        read(market(tmp_path / "a.mtx", field, "1 000\n", layout))


@pytest.mark.parametrize("line", ["1 2.0 3", "1 2 1.2.3", "1 2 1 000", "1 2 1e", "1 2", "1 2 2027-01-02"])
@pytest.mark.parametrize("before", [0, 13107, 30000])
def test_a_bad_matrix_market_line_is_found_anywhere(tmp_path, before, line):
    good = "1 1 1.5e3\n"
    head = f"%%MatrixMarket matrix coordinate real general\n2 2 {before + 2}\n"
    (path := tmp_path / "a.mtx").write_text(f"{head}{good * before}{line}\n{good}")
    with pytest.raises(ValueError, match=f"line {before + 3} holds"):
        read(path)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_a_matrix_market_file_with_loose_spacing(tmp_path, symmetry, sparse):
    matrix = np.array([[1.5e-9, -2], [-2, 3e20]])
    path = tmp_path / "a.mtx"
    scipy.io.mmwrite(path, scipy.sparse.coo_array(matrix) if sparse else matrix, symmetry=symmetry)
    banner, rest = path.read_bytes().split(b"\n", 1)
    path.write_bytes(banner + b"\r\n" + rest.replace(b" ", b" \t").replace(b"\n", b" \r\n") + b"\r\n")
    assert_array_equal(scipy.sparse.coo_array(read(path).values).toarray(), matrix)


@pytest.mark.parametrize("end", ["", " ", "\r", "E", "e-"])
def test_a_matrix_market_file_without_a_last_newline(tmp_path, end):
    path = market(tmp_path / "a.mtx", "real", "1.5")
    path.write_bytes(path.read_bytes()[:-1] + end.encode())
    if end.strip():
        with pytest.raises(ValueError, match=f"'1.5{end}', not a number"):
            read(path)
    else:
        assert_array_equal(read(path).values.toarray(), [[3, 1.5]])


@pytest.mark.parametrize(
    ("name", "save", "good", "bad"),
    [
        ("a.npy", np.save, b"}", b" "),
        (
            "a.npz",
            lambda path, array: scipy.sparse.save_npz(path, scipy.sparse.csr_array(array)),
            b"indptr",
            b"indptx",
        ),
        (
            "a.h5",
            lambda path, array: h5py.File(path, "w").create_dataset("X", data=array).file.close(),
            b"TREE",
            b"TRUE",
        ),
    ],
)
def test_damage_within_a_file_is_a_value_error(tmp_path, name, save, good, bad):
    save(path := tmp_path / name, COUNTS)
    path.write_bytes(path.read_bytes().replace(good, bad))
    with pytest.raises(ValueError, match="cannot read"):
        read(path)


def test_sparse_indices_out_of_bounds_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", format="csr", shape=[1, 2], data=[1.0], indices=[9], indptr=[0, 1])
    with pytest.raises(ValueError, match="indices"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize(("name", "pack"), [("a.tns", bytes), ("a.tns.gz", gzip.compress)])
def test_frostt(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(b"\xef\xbb\xbf# note\r\n1 1 1 1.5\r\n\r\n2\t3  1 2e1\r\n1 1 1 1\r\n"))
    assert_array_equal(read(tmp_path / name).values.toarray()[..., 0], [[2.5, 0, 0], [0, 0, 20]])


@pytest.mark.parametrize("text", ["0 1 5\n", "1.5 1 5\n", "1 1 5\n1 5\n", "1,1,5\n", "# only\n", "1 1 1,5\n"])
def test_faulty_frostt(tmp_path, text):
    (tmp_path / "a.tns").write_text(text)
    with pytest.raises(ValueError, match="indices that start at 1"):
        read(tmp_path / "a.tns")


def test_10x_types_of_feature_are_not_mixed_unasked(tmp_path):
    scipy.io.mmwrite(tmp_path / "matrix.mtx", scipy.sparse.coo_array(COUNTS.T))
    (tmp_path / "barcodes.tsv").write_text("AA-1\nCC-1\n")
    (tmp_path / "features.tsv").write_text(
        "E1\tA\tGene Expression\nP1\tB\tAntibody Capture\nE2\tC\tGene Expression\n"
    )
    with pytest.raises(ValueError, match="'Gene Expression', 'Antibody Capture', 'all' with key"):
        read(tmp_path)
    for key, columns in (("Gene Expression", [0, 2]), ("Antibody Capture", [1]), ("all", [0, 1, 2])):
        named = read(tmp_path, key=key)
        assert_array_equal(named.values.toarray(), COUNTS[:, columns])
        assert named.axes[1].labels.tolist() == ["ABC"[column] for column in columns]


@pytest.mark.parametrize("prefix", ["", "GSM1_"])
def test_10x_version_2(tmp_path, prefix):
    scipy.io.mmwrite(tmp_path / f"{prefix}matrix.mtx", scipy.sparse.coo_array(COUNTS.T))
    with pytest.raises(ValueError, match=r"barcodes\.tsv"):
        read(tmp_path)
    (tmp_path / f"{prefix}genes.tsv").write_text("E1\tNA\nE2\tTBCE\nE3\tTBCE\n")
    (tmp_path / f"{prefix}barcodes.tsv").write_text("AA-1\n")
    with pytest.raises(ValueError, match="3 genes and 1 cells"):
        read(tmp_path)
    (tmp_path / f"{prefix}barcodes.tsv").write_text("AA-1\nCC-1\n")
    named = read(tmp_path)
    assert_array_equal(named.values.toarray(), COUNTS)
    assert [axis.labels.tolist() for axis in named.axes] == [
        ["AA-1", "CC-1"],
        ["NA", "TBCE (E2)", "TBCE (E3)"],
    ]


def test_real_sparse_files(data_dir):
    cells = read(data_dir / "tenx_v3_small")
    assert (cells.values.shape, cells.values.nnz, cells.values.tocsr()[0, 457]) == ((1107, 507), 23866, 3)
    assert [axis.labels[0] for axis in cells.axes] == ["AAACCCAAGGAGAGTA-1", "CH507-9B2.2"]
    flights = read(data_dir / "flights4.tns.gz").values
    assert (flights.shape, flights.nnz, flights.data.sum()) == ((53, 20, 105, 16), 54437, 336776)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".h5", ".mtx", ".mtx.gz", ".tns.gz", ".xlsx"])
@pytest.mark.parametrize("content", [b"", b"oops", b"<html>not found</html>" * 20])
def test_other_content_is_a_value_error_that_names_the_file(tmp_path, suffix, content):
    (tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot read .*a{suffix}"):
        read(tmp_path / f"a{suffix}")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        *CONTAINERS[:4],
        ("a.npy", lambda path, arrays: np.save(path, arrays["X"])),
        ("a.mtx", lambda path, arrays: scipy.io.mmwrite(path, scipy.sparse.coo_array(arrays["X"]))),
    ],
)
def test_a_file_cut_short_is_refused(tmp_path, name, save):
    save(path := tmp_path / name, {"X": np.ones((30, 30))})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="cannot read"):
        read(path)


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read(tmp_path / "absent.csv")
