"""Running a model over files, without ever overwriting what is not ours."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError
from keras_landmarks._files import free_path, is_out_of_space, remove_abandoned_scratch, scratch_in
from keras_landmarks._progress import note, track
from keras_landmarks._reports.page import join_sections, write_report
from keras_landmarks._tasks.findings import Section
from keras_landmarks._tasks.task import Predictor, Task
from keras_landmarks._training.recipes import make_data
from keras_landmarks._workflows.ledger import Ledger, digest
from keras_landmarks._workflows.load import Model, model_path, open_predictor


def predict(
    model: Model, inputs: str | Path | Sequence[str | Path], output: str | Path, **data_options: Any
) -> list[Path]:
    """Writes MODEL's results for files and folders into `output`, and gives their paths.

    What the same model already made from the same input is skipped, corrected or not. An input
    that cannot be read, or whose result would replace any other file, does not stop the rest:
    one `InputError` at the end names them all. After a kill or a full disk, the same call goes on.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    task, predictor = open_predictor(model)
    sources, faults = _find_sources(task, paths)
    job = _Job(task, predictor, _identity(model), Path(output), data_options)
    results: list[Path] = []
    try:
        for source in track(sources, "Predicting"):
            try:
                results += job.run(source)
            except (InputError, OSError) as error:
                if is_out_of_space(error):
                    raise OSError(
                        f"{output} has no room for the results of {source}. Free some space, and "
                        "repeat the command to go on from there."
                    ) from error
                faults.append(str(error) if str(source) in str(error) else f"{source}: {error}")
    except KeyboardInterrupt:
        job.finish()
        raise KeyboardInterrupt("Repeat the command to go on.") from None
    faults += job.finish()
    if faults:
        raise InputError("\n".join(faults))
    return results


class _Job:
    def __init__(
        self, task: Task, predictor: Predictor, identity: str, folder: Path, options: dict[str, Any]
    ) -> None:
        self.task, self.predictor, self.identity, self.folder = task, predictor, identity, folder
        self.data = make_data(task, folder, options)
        self.ledger = Ledger(folder)
        self.sections: list[Section] = []
        self.made = self.skipped = 0
        remove_abandoned_scratch(folder)

    def run(self, source: Path) -> list[Path]:
        results = [self.folder / name for name in self.task.result_names(self.task.stem(source))]
        options = self.data.model_dump_json(exclude={"path"}, exclude_defaults=True)
        content = digest(*self.task.files_of(source))
        origin = {"model": self.identity, "input": content, "options": options}
        for result in results:
            if result.exists() and not self.ledger.says(result.name, **origin):
                raise InputError(
                    f"{result} is in the way: this model did not make it from {source}. "
                    "Move it, or choose another --output."
                )
        missing = [result for result in results if not result.exists()]
        if not missing:
            self.skipped += 1
            return results
        with scratch_in(self.folder) as scratch:
            sections = self.task.predict(self.predictor, source, scratch, self.data)
            for result in missing:
                # In this order, a kill leaves at worst an entry whose file is made next time.
                self.ledger.record(result.name, source=str(source.resolve()), **origin)
                (scratch / result.name).replace(result)
        self.sections = join_sections([*self.sections, *sections])
        self.made += 1
        return results

    def finish(self) -> list[str]:
        """Writes the files about all inputs, and gives the faults that it met."""
        results: dict[Path, list[Path]] = {}
        for name, entry in self.ledger.entries.items():
            if entry.get("model") == self.identity and (self.folder / name).exists():
                results.setdefault(Path(entry["source"]), []).append(self.folder / name)
        faults = []
        if results:
            with scratch_in(self.folder) as scratch:
                self.task.summarise(results, scratch)
                for fresh in sorted(scratch.iterdir()):
                    target = self.folder / fresh.name
                    if not self._replace_summary(target, fresh):
                        faults.append(f"{target} was edited or is not ours, so it was not updated.")
        message = f"{self.folder}: {self.made} predicted, {self.skipped} there already."
        if self.sections:
            report = free_path(self.folder / "report.html")
            title = f"Predictions in {self.folder.resolve().name}"
            if self.skipped:
                title += f", without the {self.skipped} made earlier"
            write_report(report, title, self.sections)
            message += f" See {report}"
        note(message)
        return faults

    def _replace_summary(self, target: Path, fresh: Path) -> bool:
        """The entry names the old content too: a kill may come before the file is replaced."""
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


def _find_sources(task: Task, paths: list[Path]) -> tuple[list[Path], list[str]]:
    by_stem: dict[str, Path] = {}
    faults = []
    for path in paths:
        try:
            if not path.exists():
                raise InputError(f"{path} does not exist.")
            found = task.find_inputs(path)
            if not found:
                raise InputError(f"{path} holds nothing that a {task.name} model can read.")
        except InputError as error:
            faults.append(str(error))
            continue
        for source in found:
            # Some file systems ignore case.
            first = by_stem.setdefault(task.stem(source).casefold(), source)
            if first.resolve() != source.resolve():
                raise InputError(
                    f"{first} and {source} have one stem, so their results would collide."
                )
    return list(by_stem.values()), faults


def _identity(model: Model) -> str:
    if isinstance(model, str | Path):
        path = model_path(model)
        return digest(*sorted(filter(Path.is_file, [path, *path.rglob("*")])))
    total = hashlib.sha256(model.to_json().encode())
    for weights in model.get_weights():
        total.update(weights.tobytes())
    return total.hexdigest()
