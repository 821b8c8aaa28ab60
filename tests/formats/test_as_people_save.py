"""Tables and lists as pandas, a print loop or an editor writes them."""

import numpy as np
import pytest
from graphs import graph, saved
from planted import investigate

from trtlab import InputError
from trtlab.formats import tensor_file
from trtlab.formats.class_names import class_names

VALUES = [560.5, -0.25, 3.0, 0.125, 7.75, 1.5]
FORMS = {
    "to_csv": ",0,1,2\n0,560.5,-0.25,3.0\n1,0.125,7.75,1.5\n",
    "no index": "0,1,2\n560.5,-0.25,3.0\n0.125,7.75,1.5\n",
    "no header": "0,560.5,-0.25,3.0\n1,0.125,7.75,1.5\n",
    "named columns": ",x,y,score\n4,560.5,-0.25,3.0\n9,0.125,7.75,1.5\n",
    "named rows": "id,x,y,score\nmy cat.png,560.5,-0.25,3.0\ndog.png,0.125,7.75,1.5\n",
    "saved twice": "Unnamed: 0,0,1,2\n0,560.5,-0.25,3.0\n1,0.125,7.75,1.5\n",
    "German": ";0;1;2\n0;560,5;-0,25;3,0\n1;0,125;7,75;1,5\n",
    "from a spreadsheet": ",0.00,1.00,2.00\n0.00,560.5,-0.25,3.0\n1.00,0.125,7.75,1.5\n",
    "pasted": "```\n560.5 -0.25 3.0\n0.125 7.75 1.5\n```\n",
    "tabs": "\t0\t1\t2\n0\t560.5\t-0.25\t3.0\n1\t0.125\t7.75\t1.5\n",
    "quoted": '"","0","1","2"\n"0","560.5","-0.25","3.0"\n"1","0.125","7.75","1.5"\n',
    "printed frame": "         0     1    2\n0  560.500 -0.25  3.0\n1    0.125  7.75  1.5\n",
    "series": ",0\n" + "".join(f"{i},{v}\n" for i, v in enumerate(VALUES)),
    "bare series": "0\n" + "".join(f"{v}\n" for v in VALUES),
    "loop": "".join(f"output[{i}] = {v}\n" for i, v in enumerate(VALUES)),
    "loop in a log": "Loading engine\n"
    + "".join(f"[12:00:01] out[{i}]: {v};\n" for i, v in enumerate(VALUES))
    + "Done",
    "one line": ", ".join(f"y[{i}]={v}" for i, v in enumerate(VALUES)),
    "by columns": "".join(f"y[{r}][{c}] = {VALUES[3 * r + c]}\n" for c in range(3) for r in range(2)),
    "rows": "y[0] = [560.5, -0.25, 3.0]\ny[1] = [0.125, 7.75, 1.5]\n",
    "classes": "".join(f"class {i}: {v}\n" for i, v in enumerate(VALUES)),
    "numbered": "".join(f"{i}: {v}\n" for i, v in enumerate(VALUES)),
}


def written(folder, text, name="y.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return str(folder / name)


def identity(folder, kind):
    return saved(graph(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"), folder)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_values_alone(tmp_path, form):
    path = written(tmp_path, FORMS[form])
    result = investigate(identity(tmp_path, "float[2,3]"), path, observed=path)
    assert result.verdict == "match"
    assert result.tensors[0, "input"]["x"].reshape(-1).tolist() == VALUES
    assert result.tensors[0, "observed"]["y"].reshape(-1).tolist() == VALUES


@pytest.mark.parametrize(("shape", "rows"), [("1,3", [[7, 8, 9]]), ("2,3", [[0, 1, 2], [7, 8, 9]])])
def test_the_models_shape_tells_whether_whole_numbers_are_a_heading(tmp_path, shape, rows):
    result = investigate(identity(tmp_path, f"int32[{shape}]"), written(tmp_path, "0,1,2\n7,8,9\n"))
    assert result.tensors[0, "input"]["x"].tolist() == rows


def test_an_open_shape_does_not_tell(tmp_path):
    with pytest.raises(InputError, match="headings or values. Add --shapes"):
        investigate(identity(tmp_path, "int32[N,3]"), written(tmp_path, "0,1,2\n7,8,9\n"))


def test_a_plain_list_may_begin_with_zero(tmp_path):
    result = investigate(identity(tmp_path, "int32[1,N]"), written(tmp_path, "0\n31\n2\n", "ids.txt"))
    assert result.tensors[0, "input"]["x"].tolist() == [[0, 31, 2]]


def test_several_printed_tensors_keep_their_names(tmp_path):
    written(tmp_path, "boxes[0] = 4\nscores[0] = 0.5\nboxes[1] = 6\n")
    (record,) = tensor_file.read(tmp_path / "y.csv")
    assert {item.name: item.array.tolist() for item in record} == {"boxes": [4, 6], "scores": [0.5]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y[0] = 1\ny[2] = 3\n", "leaves out some indices of y"),
        ("y[0] = 1\ny[1] = 2\ny[0] = 3\n", "line 3, repeats"),
        ("y[0] = 1\ny[1] = cat\n", "line 2: 'cat' is not a number"),
        ("the first is 560.5\n", "line 1 is 'the first is 560.5'"),
        (",0,1,2\n0,1.5,,2.5\n", "line 2, has an empty cell"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, text, words):
    written(tmp_path, text)
    with pytest.raises(InputError, match=words):
        tensor_file.read(tmp_path / "y.csv")


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(
    "names",
    [["1 euro", "2 euro", "5 euro"], ["1 euro", "2 euro"], ["1 cent", "2 cent", "5 cent", "1 euro", "2 euro"]],
)
def test_names_that_begin_with_a_number_stay_whole(tmp_path, name, names):
    assert class_names(written(tmp_path, "\n".join(names), name)) == dict(enumerate(names))


def test_numbers_before_names_are_the_classes(tmp_path):
    assert class_names(written(tmp_path, "1 cat\n2 sea lion", "a.txt")) == {1: "cat", 2: "sea lion"}
    assert class_names(written(tmp_path, "1: 1 euro\n5: 2 euro", "a.txt")) == {1: "1 euro", 5: "2 euro"}
    assert class_names(written(tmp_path, "0\ncat\ndog")) == {0: "cat", 1: "dog"}
    coco = np.delete(np.arange(1, 91), [11, 25, 28, 29, 44, 65, 67, 68, 70, 82]).tolist()
    assert list(class_names(written(tmp_path, "".join(f"{n} thing{n}\n" for n in coco), "a.txt"))) == coco


@pytest.mark.parametrize("text", ["1 star\n2 stars\n3 stars", "1 cent\n5 euro\n20 dollars"])
def test_numbers_that_may_be_either_are_refused(tmp_path, text):
    with pytest.raises(InputError, match="Put a colon after each class's number"):
        class_names(written(tmp_path, text, "a.txt"))
