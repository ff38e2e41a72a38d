"""Runs a model over files, without ever overwriting a file that it did not write."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError
from keras_landmarks._files import (
    free_path,
    held_folder,
    is_out_of_space,
    kept_until_done,
    move_to_new,
    refuse_existing,
    scratch_in,
)
from keras_landmarks._progress import Remarks, note, track
from keras_landmarks._reports.page import (
    remarks_table,
    without_folders,
    write_report,
)
from keras_landmarks._tasks.findings import Facts, Fault, Section, join_sections
from keras_landmarks._tasks.task import Results
from keras_landmarks._workflows.ledger import Ledger, digest, options_text
from keras_landmarks._workflows.load import Model, model_name, model_path
from keras_landmarks._workflows.predictors import open_predictor

UNFINISHED_PREFIX = ".unfinished-keras-landmarks-"


def predict(
    model: Model, inputs: str | Path | Sequence[str | Path], output: str | Path, **data_options: Any
) -> list[Path]:
    """Writes MODEL's results for files and folders into `output`, and gives their paths.

    What the same model already made from the same input is skipped, corrected or not. An input
    that cannot be read, or whose result would replace any other file, does not stop the rest:
    one `InputError` at the end names them all. After a kill or a full disk, the same call goes on.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    with held_folder(Path(output)):
        job = _Job(model, Path(output), data_options)
        results: list[Path] = []
        with job.remarks.gathered():
            sources = job.find(paths)
        try:
            for source in track(sources, "Predicting"):
                results += job.run(source)
        except KeyboardInterrupt:
            job.finish()
            raise KeyboardInterrupt("Repeat the command to go on.") from None
        job.finish()
    if job.faults:
        raise InputError("\n".join(job.faults))
    return results


class _Job:
    def __init__(self, model: Model, folder: Path, options: dict[str, Any]) -> None:
        self.remarks = Remarks()
        with self.remarks.gathered():
            self.task, self.predictor = open_predictor(model)
        self.identity, self.folder = _identity(model), folder
        self.model_name = model_name(model)
        self.data = self.task.data_settings(folder, options)
        ignored = {"path", *self.data.additions}
        self.options = options_text(self.data.model_dump(exclude=ignored, exclude_defaults=True))
        self.ledger = Ledger(folder)
        self.sources: dict[str, Path] = {}
        self.sections: list[Section] = []
        self.faults: list[str] = []
        #: Error messages that name no input, each with the inputs that caused it.
        self.shared_faults: dict[str, list[Path]] = {}
        self.made = self.skipped = 0

    def find(self, paths: list[Path]) -> list[Path]:
        by_stem: dict[str, Path] = {}
        ledger_in = cache(Ledger)
        for path in paths:
            try:
                if not path.exists():
                    raise InputError(f"{path} does not exist.")
                found = self.task.find_inputs(path)
                # Skip our own results. A shell's `*.png` matches those in the output folder too.
                if path.is_dir() or path.parent.samefile(self.folder):
                    found = [x for x in found if x.name not in ledger_in(x.parent).entries]
                    if not found and path.is_file():
                        continue
                if not found:
                    raise InputError(
                        f"{path} holds nothing that a {self.task.name} model can read."
                    )
            except InputError as error:
                self.faults.append(str(error))
                continue
            for source in found:
                # Some file systems ignore case.
                first = by_stem.setdefault(self.task.inputs.stem(source).casefold(), source)
                if first.resolve() != source.resolve():
                    raise InputError(
                        f"{first} and {source} have one stem, so their results would collide."
                    )
        self.sources = {source.name: source for source in by_stem.values()}
        return list(by_stem.values())

    def run(self, source: Path) -> list[Path]:
        """Returns the paths of the input's results, or records its error and returns none."""
        try:
            return self._results_of(source)
        except (InputError, OSError) as error:
            if is_out_of_space(error):
                raise OSError(
                    f"{self.folder} has no room for the results of {source}. Free some space, and "
                    "repeat the command to go on from there."
                ) from error
            if str(source) in str(error):
                self.faults.append(str(error))
            else:
                self.shared_faults.setdefault(str(error), []).append(source)
            return []

    def _results_of(self, source: Path) -> list[Path]:
        results = [self.folder / name for name in self.task.results_of(source, self.data)]
        with self.remarks.gathered() as of_finding:
            content = digest(*self.task.inputs.files_of(source))
        origin = {"model": self.identity, "input": content, "options": self.options}
        for result in results:
            if result.exists() and not self.ledger.says(result.name, **origin):
                raise InputError(
                    f"{result} is in the way: this model did not make it from {source} with these "
                    "options. Move it, or choose another --output."
                )
        missing = [result for result in results if not result.exists()]
        if not missing:
            self.skipped += 1
            self.faults += self.ledger.entries[results[0].name].get("faults", [])
            return results
        with self._work_folder(source, origin) as scratch:
            with self.remarks.gathered(source) as of_reading:
                given = self.task.predict(self.predictor, source, scratch, self.data)
            sections = [x for x in given if not isinstance(x, Facts | Fault)]
            facts = {k: v for x in given if isinstance(x, Facts) for k, v in x.values.items()}
            if faults := [x.message for x in given if isinstance(x, Fault)]:
                self.faults += faults
                facts["faults"] = list(map(without_folders, faults))
            remarks = list(dict.fromkeys(map(without_folders, of_finding + of_reading)))
            for result in missing:
                refuse_existing(result)
                # Recording first means that a kill at worst leaves an entry whose file is made
                # later.
                self.ledger.record(
                    result.name, source=source.name, remarks=remarks, **origin, **facts
                )
                move_to_new(scratch / result.name, result)
        self.sections = join_sections([*self.sections, *sections])
        self.made += 1
        return results

    def _work_folder(self, source: Path, origin: dict[str, str]) -> AbstractContextManager[Path]:
        if not self.task.inputs.of(source).resumes:
            return scratch_in(self.folder)
        work = hashlib.sha256(" ".join(origin.values()).encode()).hexdigest()
        return kept_until_done(self.folder / f"{UNFINISHED_PREFIX}{work[:16]}")

    def finish(self) -> None:
        """Writes the summary files and the report, which cover all inputs."""
        for fault, sources in self.shared_faults.items():
            # An error that occurs for every input is caused by the model or by a flag.
            is_general = len(sources) == len(self.sources) > 1
            self.faults.append(fault if is_general else f"{', '.join(map(str, sources))}: {fault}")
        results: dict[Path, Results] = {}
        remarks: list[str] = []
        unreported = False
        for name, entry in self.ledger.entries.items():
            if entry.get("reports") == self.identity:
                unreported = False
            elif entry.get("model") == self.identity and (self.folder / name).exists():
                source = self.sources.get(entry["source"], Path(entry["source"]))
                results.setdefault(source, Results([], entry)).files.append(self.folder / name)
                remarks += entry.get("remarks", [])
                # A kill may have come between the last result and the report.
                unreported |= bool(entry.get("remarks"))
        if results:
            self._summarise(results)
        message = f"{self.folder}: {self.made} predicted, {self.skipped} there already."
        if self.sections or unreported:
            message += f" See {self._report(remarks)}"
        if self.made or self.skipped or not self.faults:
            note(message)

    def _summarise(self, results: dict[Path, Results]) -> None:
        with scratch_in(self.folder) as scratch, self.remarks.gathered():
            self.task.summarise(results, scratch)
            for fresh in sorted(scratch.iterdir()):
                target = self.folder / fresh.name
                if not self._replace_summary(target, fresh):
                    self.faults.append(
                        f"{target} was edited or is not ours, so it was not updated."
                    )

    def _report(self, stored_remarks: list[str]) -> Path:
        report = free_path(self.folder / "report.html")
        title = f"Predictions of {self.model_name} in {self.folder.resolve().name}"
        if self.skipped:
            title += f", with only the warnings of the {self.skipped} made earlier"
        errors = [f"error: {fault}" for fault in self.faults]
        remarks = remarks_table([*errors, *stored_remarks, *self.remarks])
        write_report(report, title, [remarks, *self.sections])
        self.ledger.record(report.name, reports=self.identity)
        return report

    def _replace_summary(self, target: Path, fresh: Path) -> bool:
        """The ledger also keeps the old digest, as a kill may come before the file is replaced."""
        old = digest(target) if target.exists() else ""
        if old and not any(
            self.ledger.says(target.name, summarises=self.identity, **{key: old})
            for key in ("content", "replaces")
        ):
            return False
        self.ledger.record(
            target.name, summarises=self.identity, content=digest(fresh), replaces=old
        )
        fresh.replace(target)
        return True


def _identity(model: Model) -> str:
    if isinstance(model, str | Path):
        path = model_path(model)
        return digest(*sorted(filter(Path.is_file, [path, *path.rglob("*")])))
    total = hashlib.sha256(model.to_json().encode())
    for weights in model.get_weights():
        total.update(weights.tobytes())
    return total.hexdigest()
