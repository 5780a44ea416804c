import numpy as np
import pytest

from jaxfit.cli.table import Column, read

COLUMNS = {"x": Column("x"), "y_err": Column("y_err"), "n": Column("n", "count", required=False)}


def table(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(path, COLUMNS, **options)


@pytest.mark.parametrize(
    "content",
    [
        "x,y_err\n1.5,0.25\n-2,1e-3\n",
        "\ufeffx,y_err\r\n1.5,0.25\r\n-2,0.001",
        "x;y_err\r1,5;0,25\r-2;1,0E-03\r",
        "X\t Y Err \tnote\n1,5\t0,25\n\u22122\t0,001\tit's 5\" long\n",
        'Survey of 2020, "north"\n\n,,\n# x, y-err,\n\n 1.5 , +.25,\n,,\n-2.,0.001,\n\n',
        'sep=;\n"x";"y_err"\n"1.5";"0.25"\n"-2";"0.001"\n',
        'name,x,y_err\na,1.5,0.25\n# b,7,2\n#c,"8,3\n"#4",-2,0.001\n',
        "x,y_err\n1.5,0.25\n#7,2\n  # units: m, s, and more\n-2,0.001\n",
        '"name","x","y_err"\n"a","1.5","0.25"\n"# b","7","2"\n"c","-2","0.001"\n',
        "rank,x,y_err\n#1,1.5,0.25\n# 9,9,9\n#2,-2,0.001\n",
        'note,x,y_err\n"a, b,\nc, d",1.5,0.25\n,-2,0.001\n',
        'note,x,y_err\n"two\nlines, here","1,5","0,25"\n,-2,"0,001"\n',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    values = table(tmp_path, content).values
    assert {role: list(v) for role, v in values.items()} == {"x": [1.5, -2], "y_err": [0.25, 0.001]}


@pytest.mark.parametrize("seed", range(5))
def test_numbers_survive_exactly(tmp_path, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=20) * 10.0 ** rng.integers(-20, 20, 20)
    content = "x;y_err\n" + "".join(f"{value!r};1\n" for value in x.tolist())
    assert np.array_equal(table(tmp_path, content.replace(".", ",")).values["x"], x)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\nx,y_err\n1,2\n\n3,\n", "Row 5, column 'y_err': the cell is empty"),
        ("x,y_err\n1,2\n3\n", "Row 3, column 'y_err': the cell is empty"),
        ("x,y_err\n1,2\nNA,3\n", "Row 3, column 'x': 'NA' is not a plain number"),
        ("x,y_err\n1,5,0,2\n", "Row 2 has more cells than the header"),
        ("x;y_err\n1,5;2\n2.5;2\n", "Row 3, column 'x'.*decimal mark is ','"),
        ("x\ty_err\n1,234\t2\n987\t3\n", "Row 2, column 'x': '1,234' is ambiguous"),
        ("x;y_err;n\n1,5;2;1,000\n", "Row 2, column 'n'.*plain digits"),
        ("id,x,y_err\na,1,2\nb,2,3\nTotal,3,5\n", "Row 4 is a total"),
        ("x,error\n1,2\n", r"no column 'y_err'. The header seems to be \['x', 'error'\]"),
        ("x,x,y_err\n1,2,3\n", r"Columns \[1, 2\] are all called 'x'"),
        ('id,x,y_err\na,0,1\n"b,1,2\nc,2,3\n"d,3,4\n', "Row 3 has a quote that is not closed"),
        ('x,y_err,note\n1,2,"a\n2,3,b"\n3,4,c\n', "Row 2 has a quote that is not closed"),
        ("id,x,y_err\na,1,2\nb,2,3\n# c,4,4\nTotal,7,9\n", "Row 5 is a total"),
        ("id,x,y_err\na,1,2\n#3,2,3\n", "Row 3 starts with # and a digit"),
        ("x,y_err\n1,2\n#N/A,3\n", "Row 3, column 'x': '#N/A' is not a plain number"),
        ("x,y_err\n", "no rows"),
        ("", "empty"),
        ('x,y_err\n"1,2\n', "cannot be read"),
        ("x,y_err\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        table(tmp_path, content)


def test_an_ambiguous_mark_can_be_given(tmp_path):
    assert table(tmp_path, "x\ty_err\n1,234\t2\n", decimal=",").values["x"] == 1.234
