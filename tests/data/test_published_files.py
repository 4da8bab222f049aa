"""Files as people publish them."""

import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from sklearn.utils import Bunch

from hbounds.core.errors import InputError
from hbounds.data.readers import openml
from tests.data.test_encoding import encoded

X, Y = [[1, 0.5], [2, 1.5], [3, 2.5], [4, 3.5]], ["a", "b", "a", "b"]
ROWS = "".join(f"{x[0]},{x[1]},{y}\n" for x, y in zip(X, Y, strict=True))
SPARSE_ROWS = "".join(f"{{0 {x[0]}, 1 {x[1]}, 2 {y}}}\n" for x, y in zip(X, Y, strict=True))
HEAD = "@relation r\n@attribute n numeric\n@attribute m numeric\n@attribute y {a,b}\n@data\n"


def labels_of(data):
    return [data.description.classes[k] for k in data.test.p.argmax(1)]


@pytest.fixture
def load_file(load):
    return lambda name, **keys: load(path=name, test_path=name, **{"scale": "none", **keys})


@pytest.mark.parametrize(
    "text",
    [
        HEAD.replace("n numeric", "n integer [1,10]").replace("m numeric", "m real[0.0, 9]") + ROWS,
        HEAD.replace(" ", "\t") + ROWS.replace(",", "\t"),
        HEAD.replace("\n", " % it's 5%\n") + ROWS.replace("\n", " % a, 'b\n"),
        HEAD + SPARSE_ROWS,
        HEAD.replace("y {", "y{").replace("@data", "@inputs n, m\n@outputs y\n@data")
        + ROWS.replace(",", ", "),
    ],
)
def test_the_dialects_of_arff_and_keel_give_the_same_data(load_text, text):
    data = load_text(text)
    assert (data.test.x.tolist(), labels_of(data)) == (X, Y)


@pytest.mark.parametrize("rows", [ROWS, SPARSE_ROWS])
def test_arff_rows_with_weights_are_refused(load_text, rows):
    with pytest.raises(InputError, match="line 6: the row ends in a weight"):
        load_text(HEAD + rows.replace("\n", ", {2.5}\n"))


def test_the_output_column_of_a_keel_file_is_the_label_even_if_not_last(load_text):
    text = "@relation r\n@attribute y {a,b}\n@attribute n real\n@outputs y\n@data\n"
    text += "a,1\nb,<null>\nb,3\n"
    assert labels_of(load_text(text)) == ["a", "b", "b"]


@pytest.mark.parametrize("codes", [["250.1", "250.10"], ["1", "1.0"], ["01", "1"]])
def test_codes_that_are_text_stay_apart(tmp_path, load_text, load_file, codes):
    frame = pd.DataFrame({"x": range(10, 16), "y": [*codes, "7"] * 2})
    frame.to_parquet(tmp_path / "a.parquet")
    rows = frame.to_csv(index=False, header=False)
    arff = f"@relation r\n@attribute x real\n@attribute y {{{','.join(codes)},7}}\n@data\n{rows}"
    for data in (load_file("a.parquet"), load_text(arff), load_text(rows, categorical=1)):
        assert labels_of(data) == frame.y.tolist()
    frame.assign(z=["a", "b"] * 3).to_parquet(tmp_path / "a.parquet")
    assert "if they are codes" in str(load_file("a.parquet").description.warnings)


def test_labels_that_are_merged_as_one_number_get_a_warning(load_text):
    warnings = load_text("1,250.1\n2,250.10\n3,7\n").description.warnings
    assert "merges 250.1, 250.10" in str(warnings)


def test_na_is_a_class_or_category_if_declared_or_kept(load_text):
    rows = "NA,EU\n?,NA\nSA,SA\nSA,?\n"
    arff = "@relation r\n@attribute from {NA,SA}\n@attribute to {EU,NA,SA}\n@data\n"
    for data in (load_text(arff + rows), load_text("from,to\n" + rows, keep="NA")):
        assert labels_of(data) == ["EU", "NA", "SA"]
        assert data.encoder.features[0].categories == ("", "NA", "SA")
        assert encoded(data.encoder, [["NA"], [None]]).tolist() == [[0, 1, 0], [1, 0, 0]]
    assert 'add `keep: ["NA"]`' in str(load_text("from,to\n" + rows).description.warnings)


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


def test_an_excel_number_keeps_its_value_beside_text_with_decimal_commas(tmp_path, load_file):
    workbook(
        tmp_path / "a.xlsx",
        [["n", "m", "y"], [1.003, "2,5", "a"], [12.345, "3,5", "b"], ["4,25", 1e-7, "a"]],
    )
    for keys in ({}, {"decimal": ","}):
        assert load_file("a.xlsx", **keys).test.x.tolist() == [
            [1.003, 2.5],
            [12.345, 3.5],
            [4.25, 1e-7],
        ]


def test_an_excel_formula_without_a_value_is_refused_unless_dropped(tmp_path, load_file):
    workbook(
        tmp_path / "a.xlsx",
        [["n", "y", "twice"], *([k, "ab"[k % 2], f"=2*A{k}"] for k in range(2, 6))],
    )
    with pytest.raises(InputError, match="formula in C2 has no stored value; open the workbook"):
        load_file("a.xlsx", label="y")
    assert load_file("a.xlsx", label="y", drop="twice").test.x.tolist() == [[2], [3], [4], [5]]


@pytest.mark.parametrize("types", ["c\tc\td", "continuous\tcontinuous\ta b"])
def test_oranges_lines_of_types_and_roles_are_refused(load_text, types):
    text = f"n\tm\ty\n{types}\n\t\tclass\n" + ROWS.replace(",", "\t")
    with pytest.raises(InputError, match="Orange's format, with types and roles on lines 2 and 3"):
        load_text(text)
    data = load_text(text, skip=3, header=False)
    assert (data.test.x.tolist(), labels_of(data)) == (X, Y)


def test_letters_that_look_like_oranges_types_are_data(load_text):
    assert len(load_text("p\tq\ty\nc\td\ts\nm\tw\tc\nc\td\tc\n").test) == 3


@pytest.mark.parametrize("header", ["", "when\tn\tm\ty\n"])
def test_times_of_day_are_not_libsvm(load_text, header):
    rows = (f"2024-01-0{k + 1} 12:30\t{row}\n" for k, row in enumerate(ROWS.split()))
    data = load_text(header + "".join(rows).replace(",", "\t"), drop=0)
    assert (data.test.x.tolist(), labels_of(data)) == (X, Y)


def test_a_label_file_with_further_columns_needs_the_label_key(tmp_path, load):
    np.save(tmp_path / "x.npy", np.arange(60.0).reshape(30, 2) ** 2)
    labels = np.column_stack([np.arange(30) % 3, *[np.arange(30)] * 7])
    (tmp_path / "qmnist").write_bytes(
        struct.pack(">HBBII", 0, 0x0C, 2, 30, 8) + labels.astype(">i4").tobytes()
    )
    with pytest.raises(InputError, match="has 8 columns; name the column of classes"):
        load(path="x.npy", labels_path="qmnist")
    assert load(path="x.npy", labels_path="qmnist", label=0).description.counts == (10, 10, 10)
    pd.DataFrame({"id": range(30), "digit": labels[:, 0]}).to_csv(tmp_path / "y.csv", index=False)
    with pytest.raises(InputError, match="'id' looks like an id; name the column of classes"):
        load(path="x.npy", labels_path="y.csv")
    assert load(path="x.npy", labels_path="y.csv", label="digit").description.counts == (10, 10, 10)


@pytest.mark.parametrize(
    "note", ["a,b,c\nd,e,f\ng,h,i\nj,k,l", "one; two\n\nthree|four\n" * 200, "x" * 200_000]
)
def test_long_quoted_fields_do_not_mislead_the_choice_of_separator(load_text, note):
    text = "n,m,note,y\n" + "".join(
        f'{x[0]},{x[1]},"{note}",{y}\n' for x, y in zip(X, Y, strict=True)
    )
    data = load_text(text, drop="note")
    assert (data.test.x.tolist(), labels_of(data)) == (X, Y)


def test_a_few_numbers_and_a_word_are_categories(load_text):
    data = load_text(
        "".join(f"{n},{'ab'[k // 6]},{'xyz'[k % 3]}\n" for k, n in enumerate(["more", 1, 2, 3] * 3))
    )
    assert len(data.test) == 12 and data.encoder.features[0].categories == (
        "1",
        "2",
        "3",
        "more",
    )


@pytest.mark.parametrize("x", [np.array(X), np.array(X).T, scipy.sparse.csc_matrix(X)])
def test_a_matlab_matrix_may_be_dense_transposed_or_sparse(tmp_path, load_file, x):
    scipy.io.savemat(tmp_path / "a.mat", {"X": x, "Y": np.array(Y, object)[:, None], "k": 2})
    data = load_file("a.mat")
    assert (data.test.x.tolist(), labels_of(data)) == (X, Y)


def test_doubled_tabs_are_refused_unless_the_format_is_spaces(load_text):
    text = ROWS.replace(",", "\t").replace("2\t", "2\t\t")
    with pytest.raises(InputError, match="`format: spaces`"):
        load_text(text)
    assert load_text(text, format="spaces").test.x.tolist() == X


def test_test_labels_match_without_their_full_stop_or_after_renaming(load_text):
    assert labels_of(load_text(ROWS, "|1x3 Cross validator\n" + ROWS.replace("\n", ".\n"))) == Y
    assert labels_of(load_text(ROWS, ROWS.upper(), rename={"A": "a", "B": "b"})) == Y
    with pytest.raises(InputError, match="rename: unknown label 'c'"):
        load_text(ROWS, rename={"c": "a"})


def test_a_sparse_download_keeps_its_categories(load, monkeypatch):
    bunch = Bunch(
        data=scipy.sparse.csr_matrix([[k % 3, k] for k in range(12)]),
        target=np.array(Y * 3, object),
        frame=None,
        categories={"colour": ["red", "green", "blue"]},
        feature_names=["colour", "n"],
        target_names=["y"],
        details={"name": "sparse"},
    )
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda **arguments: bunch)
    assert load(openml="sparse").encoder.features[0].categories == ("blue", "green", "red")
    bunch.target_names = []
    with pytest.raises(InputError, match="no single target"):
        load(openml="sparse")


@pytest.mark.parametrize(
    ("status", "body", "raised", "message"),
    [
        (None, "", OSError, "timed out"),
        (503, "", OSError, "answered 503"),
        (412, "", InputError, "not found.*check `openml`"),
        (200, "<html>Sign in</html>", OSError, "not what openml.org sends"),
        (200, json.dumps({"data": {"dataset": []}}), OSError, "not what openml.org sends"),
    ],
)
def test_a_download_that_fails_names_the_cause(load, monkeypatch, status, body, raised, message):
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if status is None:
                return done.wait(20)
            self.send_response(status)
            self.end_headers()
            return self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        address = f"http://127.0.0.1:{server.server_port}/"  # for every request, whatever it asks
        monkeypatch.setattr("sklearn.datasets._openml.urlopen", lambda request: urlopen(address))
        monkeypatch.setattr("sklearn.datasets._openml.time.sleep", lambda seconds: None)
        monkeypatch.setattr(openml, "TIMEOUT", 0.2 if status is None else 20)
        try:
            with pytest.raises(raised, match=message):
                load(openml="letter")
        finally:
            done.set()
            server.shutdown()
    assert socket.getdefaulttimeout() is None
