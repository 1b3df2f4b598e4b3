"""Tables in several parts, with several header rows, or with too many columns."""

import time

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_runner import QUICK, refusal, run

from aranya.io.files import open_table
from aranya.io.kinds import ColumnReader
from aranya.io.layout import ReadOptions


def read(path, remarks=None, **options):
    options = ReadOptions(**options)
    with open_table(str(path), options, [], [].append if remarks is None else remarks.append) as table:
        reader = ColumnReader(table, options, {})
        batch = table.read({name: name for name in table.names})
        return {name: reader.infer(batch, name).values.to_pylist() for name in table.names}


def written(folder, text):
    (path := folder / "table").write_text(text, "utf-8")
    return path


class TestFolderOfParquet:
    def test_parts_come_in_their_order_with_one_schema(self, tmp_path):
        for number in range(12):
            part = {"x": [number if number else 0.5], "town": [f"t{number % 2}" if number else None]}
            pq.write_table(pa.table(part), tmp_path / f"part.{number}.parquet")
        for name in ("_SUCCESS", ".part.0.parquet.crc"):
            (tmp_path / name).touch()
        assert read(tmp_path) == {"x": [0.5, *range(1, 12)], "town": [None, *["t1", "t0"] * 5, "t1"]}

    def test_partitions_give_columns(self, tmp_path):
        table = {"x": [1, 2, 3], "year": [2023, 2023, 2024], "shop": ["007", "a b/c", None]}
        pq.write_to_dataset(pa.table(table), tmp_path, partition_cols=["year", "shop"])
        assert read(tmp_path) == table

    def test_the_commands(self, tmp_path):
        frame = pd.DataFrame({"x": range(40), "shop": ["a"] * 20 + ["b"] * 20, "y": [0.5] * 20 + [1.5] * 20})
        frame.to_parquet(parts := tmp_path / "parts", partition_cols=["shop"])
        run("train", parts, "-t", "y", "--model", "decision-tree", "--holdout", 0, "--out", model := tmp_path / "m")
        assert run("predict", model, parts).column("prediction", float) == frame["y"].tolist()

    def test_a_lacking_column_is_refused(self, tmp_path):
        pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
        pq.write_table(pa.table({"x": [2], "z": [3]}), tmp_path / "b.parquet")
        with pytest.raises(ValueError, match=r"a\.parquet has no 'z', and b\.parquet has 'z'"):
            read(tmp_path)

    def test_faults_are_named(self, tmp_path):
        with pytest.raises(ValueError, match="no Parquet files"):
            read(tmp_path)
        pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
        pq.write_table(pa.table({"x": ["b"]}), tmp_path / "b.parquet")
        with pytest.raises(ValueError, match=r"differ in a column's type, from b\.parquet on.* x "):
            read(tmp_path)
        (tmp_path / "notes.csv").write_text("x\n1\n")
        with pytest.raises(ValueError, match=r"notes\.csv is damaged or of another format"):
            read(tmp_path)
        (tmp_path / "_delta_log").mkdir()
        with pytest.raises(ValueError, match="deleted rows"):
            read(tmp_path)


class TestArffWithUnquotedSpaces:
    TOP = "@relation r\n@attribute town {New York, 'a, b c', Rio de Janeiro }\n@attribute note string\n@data\n"

    def test_dense_and_sparse_rows(self, tmp_path):
        rows = "New York,two words\n% a comment\n Rio de Janeiro , 'x, y z'\n'a, b c',?\n{0 New York, 1 a\\b c}\n"
        assert read(written(tmp_path, self.TOP + rows)) == {
            "town": ["New York", "Rio de Janeiro", "a, b c", "New York"],
            "note": ["two words", "x, y z", None, "a\\b c"],
        }

    def test_a_faulty_row_with_a_percent_sign_is_named(self, tmp_path):
        with pytest.raises(ValueError, match=r"as ARFF.*line 5"):
            read(written(tmp_path, self.TOP + "New York,5%,more\n"))


class TestFurtherHeaderRows:
    ROWS = "".join(f"{1000 + row},{['Yes', 'No'][row % 2]},{['low', 'mid', 'high'][row % 3]}\n" for row in range(30))

    @pytest.mark.parametrize(
        "labels",
        [",Response,Response\n", "no.,,\n", 'Respondent,Do you smoke?,Your income\n"{""ImportId""}",{q1},{q2}\n'],
    )
    def test_they_are_left_out_with_a_note(self, labels, tmp_path):
        clean = read(written(tmp_path, "id,smokes,income\n" + self.ROWS))
        path = written(tmp_path, "id,smokes,income\n" + labels + self.ROWS)
        assert read(path, remarks := []) == clean
        assert "data row 1, a further row of the header" in remarks[0]
        assert len(remarks) == labels.count("\n")
        assert run("train", path, "-t", "smokes", "--holdout", 0, "--json", *QUICK).json["classes"] == ["No", "Yes"]

    @pytest.mark.parametrize("first", ["999,Maybe,none at all\n", ",Maybe,low\n", "NA,NA,NA\n", ",Maybe,\n"])
    def test_an_unusual_first_row_stays(self, first, tmp_path):
        assert len(read(written(tmp_path, "id,smokes,income\n" + first + self.ROWS))["id"]) == 31

    def test_the_option_keeps_them(self, tmp_path):
        path = written(tmp_path, "id,smokes,income\n,Response,Response\n" + self.ROWS)
        assert read(path, header_row=1)["smokes"][0] == "Response"


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_two_million_columns_are_refused_quickly(delimiter, tmp_path):
    path = written(tmp_path, (delimiter.join(["1"] * 2_000_000) + "\n") * 3)
    started = time.process_time()
    assert "2,000,000 columns, past the limit of 250,000" in refusal("train", path, "-t", "x0")
    assert time.process_time() - started < 10


def test_one_long_cell_is_not_many_columns(tmp_path):
    assert read(written(tmp_path, 'x,y\n1,"' + "a, " * 300_000 + '"\n'))["x"] == [1]
