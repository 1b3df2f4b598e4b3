"""Reads LibSVM (with LETOR's queries) and ARFF, through scikit-learn."""

import io
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import scipy.sparse

from aranya.tables.layout import Source, batch_rows

ARFF_START = re.compile(r"(?:\s|%.*)*+@relation\s", re.IGNORECASE)
# Comments and rows of zeros, which have only a label, and then a row with an index and a value.
LIBSVM_START = re.compile(r"(?:\s|#.*|[-+.\deE]+ *\n)*+[-+.\deE]+(?:[ \t]+(?:qid|\d+):[-+.\w]+)++[ \t]*(?:#|\n|$)")
_MOST_CELLS = 10**9
# The parser knows no dates, and would cut the decimals off what is declared an integer.
_DATE_OR_INTEGER = re.compile(r"""(?im)^([ \t]*@attribute\s+(?:'.*?'|".*?"|\S+)\s+)(?:(date)\b.*|integer\b.*)$""")


class LibSvm(Source):
    """The columns are label, qid if there are queries, and f7 for the index 7. An absent value is 0."""

    def __init__(self, text: str, wanted: Sequence[str]) -> None:
        from sklearn.datasets import load_svmlight_file

        try:
            cells, labels, queries = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, query_id=True)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"It can't be read as LibSVM ({str(error).rstrip('.')}). Mend that row.") from None
        if len(queries) not in (0, len(labels)):
            raise ValueError(f"Only {len(queries):,} of its {len(labels):,} rows have a qid. Give each row one.")
        # A column that the model has may be 0 throughout this file.
        asked = np.array([int(name[1:]) for name in wanted if re.fullmatch(r"f\d{1,9}", name)], np.int64)
        indices = np.union1d(cells.indices, asked)
        self._cells = scipy.sparse.csr_array(
            (cells.data, indices.searchsorted(cells.indices), cells.indptr), (len(labels), len(indices))
        )
        self._sides = [labels, queries] if len(queries) else [labels]
        self.not_features = ["label", "qid"][: len(self._sides)]
        self.header = [*self.not_features, *(f"f{index}" for index in indices)]
        self.remarks = [f"read as LibSVM, with the columns {', '.join(self.header[:4])} and so on"]

    def batches(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        count, step, sides = self._cells.shape[0], batch_rows(len(places)), len(self._sides)
        if count * len(places) > _MOST_CELLS:
            raise ValueError(
                f"With its zeros, it has {count:,} × {len(places):,} cells, past the limit of {_MOST_CELLS:,}. In "
                "Python, the matrix from sklearn.datasets.load_svmlight_file stays sparse."
            )
        features = [place for place in places if place >= sides]
        cells = self._cells[:, [place - sides for place in features]]
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            columns = dict(enumerate(side[rows] for side in self._sides))
            columns |= zip(features, cells[rows].toarray("F").T, strict=True)
            yield pa.record_batch([columns[place] for place in places], list(map(str, places))), rows + 1


class Arff(Source):
    row_label = "data row"

    def __init__(self, text: str) -> None:
        # The parser behind fetch_openml. SciPy's refuses text attributes, sparse rows and letters outside ASCII.
        from sklearn.externals import _arff

        try:
            found = _arff.loads(_DATE_OR_INTEGER.sub(lambda match: match[1] + ("string" if match[2] else "real"), text))
        except _arff.ArffException as error:
            raise ValueError(f"It can't be read as ARFF ({str(error).rstrip('.')}). Mend that line.") from None
        self._rows, self._kinds = found["data"], [kind for _, kind in found["attributes"]]
        self.header = [name for name, _ in found["attributes"]]

    def batches(self, places: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        columns = []
        for place in places:
            kind = self._kinds[place]
            cells = pa.array([row[place] for row in self._rows], "double" if kind in ("NUMERIC", "REAL") else "string")
            columns.append(cells.dictionary_encode() if isinstance(kind, list) else cells)
        yield pa.record_batch(columns, list(map(str, places))), np.arange(len(self._rows)) + 1
