"""A model file taken apart with zipfile, json and NumPy alone, so that tests can write it back with faults."""

import io
import json
import zipfile

import numpy as np


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


class Unzipped:
    def __init__(self, path):
        with zipfile.ZipFile(path) as archive:
            self.document = json.loads(archive.read("model.json"))
            names = [name for name in archive.namelist() if name != "model.json"]
            self.arrays = {name: np.load(io.BytesIO(archive.read(name))) for name in names}

    def fields(self, *path):
        """The fields of the record that these field names lead to from the estimator."""
        fields = self.document["model"]["fields"]
        for step in path:
            fields = dict(fields["dict"]) if "dict" in fields else fields
            fields = fields[step] if isinstance(step, str) else fields["tuple"][step]
            fields = fields.get("fields", fields)
        return fields

    def change(self, *path, to):
        """Replace an array by a function of it."""
        name = self.fields(*path)["array"]
        self.arrays[name] = to(self.arrays[name])

    def write(self, path, compression=zipfile.ZIP_STORED):
        """Zip the parts again, with right checksums. Bytes in the place of a part are written as they are."""
        with zipfile.ZipFile(path, "w", compression) as archive:
            document = self.document
            archive.writestr("model.json", document if isinstance(document, bytes) else json.dumps(document))
            for name, array in self.arrays.items():
                archive.writestr(name, array if isinstance(array, bytes) else npy(array))
        return path
