import gzip

import numpy as np
import pytest

from hbounds.core.errors import InputError
from hbounds.data.describe import describe

BODY = "1.5,-2.25,cat\n3.5,0.5,dog\n1200.75,7.5,cat\n4.5,8.5,dog\n"
PLAIN = "a,b,y\n" + BODY
X = [[1.5, -2.25], [3.5, 0.5], [1200.75, 7.5], [4.5, 8.5]]


def european(text):
    return text.replace(",", ";").replace(".", ",")


SPELLINGS = {
    "plain": PLAIN,
    "no header": BODY,
    "numbered header": "0,1,2\n" + BODY,
    "numpy header": "# a,b,y\n" + BODY,
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "padded": PLAIN.replace(",", " , "),
    "runs of spaces": "  " + PLAIN.replace(",", "   "),
    "single spaces": BODY.replace(",", " "),
    "decimal commas": european(PLAIN),
    "decimal commas without a header": european(BODY),
    "decimal commas and spaces": european(BODY).replace(";", " "),
    "grouped thousands": european(PLAIN).replace("1200", "1.200"),
    "quoted thousands": PLAIN.replace("1200.75", '"1,200.75"'),
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "blank lines": "\n" + PLAIN.replace("\n", "\n\n") + ",,\n  \n",
    "title": "Survey, 2024\n\n" + PLAIN,
    "padded title": "Survey,,\n,,\n" + PLAIN,
    "comment": "# made by hand, twice, carefully\n" + PLAIN,
    "title without a header": "Survey\n" + BODY,
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "trailing separator in the body": "a,b,y\n" + BODY.replace("\n", ",\n"),
    "gzip": gzip.compress(PLAIN.encode()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ordinary_files_need_no_keys(load_text, spelling):
    data = load_text(SPELLINGS[spelling])
    assert data.test.x.tolist() == X
    assert data.description.classes == ("cat", "dog")
    assert data.test.p.argmax(axis=1).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (PLAIN.replace(",", ":"), {"sep": ":"}),
        (PLAIN.replace(",", " \t "), {"format": "spaces"}),
        (PLAIN.encode("utf-16"), {"encoding": "utf-16"}),
        ("p,q,r\n" + PLAIN, {"skip": 1}),
        ("400,500,600\n" + BODY, {"header": True}),
    ],
)
def test_reading_keys_override_what_is_detected(load_text, text, keys):
    assert load_text(text, **keys).test.x.tolist() == X


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("", {}, "holds no rows"),
        ("", {"format": "jsonl"}, "holds no rows"),
        ("a,b,y\n", {}, "a header but no rows"),
        (PLAIN.replace(",", ":"), {}, "one column; name its separator"),
        (PLAIN + "\n1,cat\n" + BODY, {}, "line 7: 2 fields where most rows have 3"),
        (PLAIN + "1,2,3,cat\n", {}, "line 6: 4 fields"),
        (PLAIN + '1,2,"cat\n' + BODY, {}, "line 6: .*close the quote"),
        (PLAIN + "1,oops,cat\n", {}, "line 6: column 'b' is mostly numbers, but 'oops'"),
        (PLAIN + PLAIN, {}, "line 6: column 'a' is mostly numbers"),
        (PLAIN + "1,inf,cat\n", {}, "line 6: column 'b'"),
        ("a,y\n5%,cat\n7%,dog\n", {"header": True}, "line 2: column 'a' is mostly numbers"),
        ("a;y\n1,234;cat\n5,678;dog\n", {}, "line 2: '1,234' may have a decimal comma"),
        ("a;y\n600;cat\n1.884;dog\n", {}, "line 3: '1.884' may have a decimal point"),
        ('// rows\n{"a": 1, "y": "cat"}\n', {}, "line 1: it is not a JSON object"),
        ("1,2,kind\n" + BODY * 3, {}, "add `header: true` or `header: false`"),
        (PLAIN.replace("cat", "café").encode("cp1252"), {}, "`encoding: cp1252`"),
        (PLAIN, {"label": "Y"}, "label: unknown column 'Y'; did you mean 'y'"),
        (BODY, {"label": "y"}, "give an index from 0 to 2"),
        (BODY, {"label": 3}, "there is no column 3"),
        (PLAIN, {"drop": "y"}, "'y' holds the labels"),
        (PLAIN.replace("dog", "cat"), {}, "single class 'cat'"),
        ("".join(f"{k % 3},{k / 7}\n" for k in range(30)), {}, "like a continuous target"),
        ("a,p,q\n1,.5,.5\n2,.5,.3\n", {"probabilities": ["p", "q"]}, "line 3: .* sum to 0.8"),
        ("a,p,q\n1,1.5,-.5\n2,1,0\n", {"probabilities": ["p", "q"]}, "line 2: .* negative"),
        ("a,p,q\n1,3,4\n2,1,\n", {"counts": ["p", "q"]}, "line 3: the counts lack a value"),
        (PLAIN, {"test": "a,y\n1,cat\n2,dog\n"}, "lacks the column 'b'"),
        (PLAIN, {"test": PLAIN.replace("t\n", "ts\n").replace("g\n", "gs\n")}, "`rename: "),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause_and_the_line(load_text, text, keys, message):
    with pytest.raises(InputError, match=message):
        load_text(text, **keys)


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_key_settles_an_ambiguous_comma(load_text, decimal, value):
    assert load_text("a;y\n1,234;cat\n5,678;dog\n", decimal=decimal).test.x[0, 0] == value


@pytest.mark.parametrize("header", ["", "colour,size,kind\n"])
def test_a_file_of_words_keeps_every_row_with_or_without_a_header(load_text, header):
    assert len(load_text(header + "red,big,a\nblue,big,b\nred,small,a\n").test) == 3


def test_a_first_row_with_a_class_of_its_own_is_not_taken_for_a_header(load_text):
    assert load_text("2.5,1.5,fox\n" + BODY * 3).description.classes == ("cat", "dog", "fox")


@pytest.mark.parametrize("cell", ["p;q", "1 12:30"])
def test_a_mark_inside_every_row_is_not_the_separator(load_text, cell):
    data = load_text(f"t,a,y\n{cell},1,cat\n{cell},2,dog\n{cell},3,cat\n")
    assert data.test.x.tolist() == [[1, 1], [1, 2], [1, 3]]


def test_a_first_row_with_a_missing_value_is_not_taken_for_a_title(load_text):
    assert load_text(",a\n2,b\n3,a\n4,b\n").test.x.tolist() == [[3], [2], [3], [4]]


def test_quoted_text_may_hold_separators_and_line_breaks(load_text):
    data = load_text('a,note,y\n1,"one, two\nthree, four, five",cat\n2,"say ""hi""",dog\n')
    assert data.encoder.features[1].categories == ("one, two\nthree, four, five", 'say "hi"')


def test_numeric_labels_sort_as_numbers_and_may_have_gaps(load_text):
    data = load_text("10,0.5\n2,0.6\n2.0,0.7\n-1,0.8\n", label=0)
    assert data.description.classes == ("-1", "2", "10")
    assert data.test.p.argmax(axis=1).tolist() == [2, 1, 1, 0]


def test_imputing_and_encoding_see_only_the_training_part(load_text):
    train = "a,same,site,y\n1,5,n,cat\n2,5,s,dog\n9,5,n,cat\nNA,5,s,dog\n7,5,s,?\n"
    data = load_text(train, "y,site,a,same\ncat,east,?,6\ndog,s,17,5\n", scale="unit")
    assert data.test.x.tolist() == [[1 / 8, 0, 0], [2, 0, 1]]
    assert {
        "4 training and 2 evaluation rows, 3 features, real",
        "2 classes, with their training + evaluation rows: cat (2 + 1), dog (2 + 1)",
        "dropped as constant or empty in training: same",
        "missing values filled with the training median: a (2)",
        "categories one-hot encoded: site (2)",
        "warning: dropped 1 row without a label: line 6",
    } <= set(describe(data.description))


def test_categorical_makes_categories_of_numbers(load_text):
    data = load_text("doors,y\n2,a\n4,b\n5more,a\n", categorical="doors")
    assert data.test.x.tolist() == np.eye(3).tolist()


def test_accents_are_one_category_and_lookalikes_are_reported(load_text):
    data = load_text("a,town,y\n1,Zürich,a\n2,Zu\u0308rich,b\n3,zürich,a\n")
    assert data.encoder.features[1].categories == ("Zürich", "zürich")
    assert "look alike" in data.description.warnings[-1]


def test_ids_are_dropped_with_a_warning(load_text):
    rows = "".join(f"{k},name{k},{k * 37 % 11},{k % 2}\n" for k in range(40))
    data = load_text("serial,who,legs,y\n" + rows)
    assert [feature.name for feature in data.encoder.features] == ["legs"]
    assert "dropped as a row index or an id: 'serial', 'who';" in data.description.warnings[0]


@pytest.mark.parametrize(
    ("key", "body"), [("probabilities", "1,.25,.75\n2,1,0\n"), ("counts", "1,1,3\n2,9,0\n")]
)
def test_soft_labels_follow_the_listed_order(load_text, key, body):
    data = load_text("a,cat,dog\n" + body, **{key: ["dog", "cat"]})
    assert data.description.classes == ("dog", "cat")
    assert data.test.p.tolist() == [[0.75, 0.25], [0, 1]]


def test_soft_labels_of_a_hundred_classes_are_read_across_batches(tmp_path, load):
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(100), 6000)  # more rows than one batch of cells holds
    np.savetxt(tmp_path / "a.csv", np.column_stack([rng.random(6000), p]), "%.8f", ",")
    data = load(path="a.csv", test_path="a.csv", probabilities=list(range(1, 101)))
    np.testing.assert_allclose(data.test.p, p, atol=1e-7)


def test_a_path_with_wildcards_names_just_that_file(tmp_path, load):
    name = "it's [a] *?.csv"
    (tmp_path / name).write_text(PLAIN)
    (tmp_path / "it's a xy.csv").write_text(PLAIN + BODY)
    assert load(path=name, test_path=name, scale="none").test.x.tolist() == X
