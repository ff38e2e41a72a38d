"""An export format from outside the package: a SavedModel packed into one file."""

import shutil
import tempfile
from pathlib import Path

from keras_landmarks._export.formats import ExportFormat
from keras_landmarks._export.saved_model.write import write_saved_model
from keras_landmarks._runtimes.saved_model import SavedModelRuntime


class PackedFormat(ExportFormat):
    name, title, suffix = "packed", "a packed model", ".packed"

    def write(self, job, path):
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder) / "model"
            write_saved_model(job.model, model, job.specs, metadata=job.reference.metadata)
            shutil.move(shutil.make_archive(model, "zip", model), path)

    def open(self, path):
        with tempfile.TemporaryDirectory() as folder:
            shutil.unpack_archive(path, folder, "zip")
            return SavedModelRuntime(Path(folder))
