"""The calibration folder. docs/file-format.md describes it.

Files are named by their content and the manifest is replaced last, so a write that is cut short
leaves the old calibration whole.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock
import msgspec
import onnx

from demur.arguments import coerce_arguments
from demur.cli.common import printable
from demur.errors import DemurError
from demur.files import write_atomically
from demur.format.card import Card
from demur_calibrate.arrays import Features, npz_bytes
from demur_calibrate.figures.summary import calibration_summary
from demur_calibrate.folder.scores import Scores

FORMAT = 5
MANIFEST, REPORT, WORK = "calibration.json", "report.html", "demur-work"
CLASSIFIER, DETECTOR, SCORES, CHECKS = (
    "classifier.onnx",
    "detector.onnx",
    "scores.npz",
    "checks.npz",
)
FITTED = "fitted.npz"  # from format 5 on
_REFUSAL = "refusal.txt"
_OURS = re.compile(r"(classifier|detector|scores|fitted|checks)-[0-9a-f]{16}\.\w+")


@dataclass(frozen=True)
class _Manifest:
    format: int
    card: Card
    sha256: dict[str, str]


def _stored_name(name: str, digest: str) -> str:
    return name.replace(".", f"-{digest[:16]}.")


class Calibration:
    """A finished calibration folder: all that `export` needs."""

    @coerce_arguments
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._manifest = _read_manifest(self.path)
        card = self.card = self._manifest.card
        self.false_reject: float | None = card.false_reject
        self.max_error: float | None = card.max_error
        self.threshold: float = card.threshold
        self.figures = card.figures
        self.notes: tuple[str, ...] = card.notes

    def __repr__(self) -> str:
        """A notebook shows this. Earlier formats lack some of the summary's figures."""
        card = self.card
        lines = calibration_summary(card) if card.format >= 5 else [f"Promised: {card.promise}"]
        return "\n".join(map(printable, lines))

    def read(self, name: str) -> bytes:
        digest = self._manifest.sha256.get(name, "")
        file = self.path / _stored_name(name, digest)
        content = file.read_bytes() if file.is_file() else b""
        if hashlib.sha256(content).hexdigest() != digest:
            raise DemurError(f"{file} is missing or damaged. Copy the folder again, or calibrate.")
        return content

    def read_scores(self) -> Scores:
        fitted = self.read(FITTED) if FITTED in self._manifest.sha256 else None
        return Scores.from_bytes(self.read(SCORES), fitted)


def _read_manifest(folder: Path) -> _Manifest:
    if not (folder / MANIFEST).is_file():
        if (refusal := folder / WORK / _REFUSAL).is_file():
            cause = refusal.read_text("utf-8", "replace")
            raise DemurError(f"{folder} holds no calibration, since that was refused: {cause}")
        if (folder / WORK).is_dir():
            raise DemurError(f"{folder} is unfinished. Run the same `demur calibrate` to resume.")
        raise DemurError(f"{folder} is not a calibration. Give the folder `demur calibrate` wrote.")
    content = (folder / MANIFEST).read_bytes()
    try:
        version = msgspec.json.decode(content, type=dict).get("format")
        if isinstance(version, int) and version > FORMAT:
            raise DemurError(
                f"{folder} has format {version}, but this demur reads formats up to {FORMAT}. "
                "Upgrade demur."
            )
        return msgspec.json.decode(content, type=_Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DemurError(f"{folder / MANIFEST} is damaged: {error}. Calibrate again.") from error


def check_output(folder: Path) -> None:
    if not folder.exists() or (folder / WORK).is_dir():
        return
    if folder.is_dir() and all(entry.name == ".DS_Store" for entry in folder.iterdir()):
        return
    try:
        _read_manifest(folder)
    except DemurError as error:
        raise DemurError(
            f"{folder} exists and is not a calibration that this demur can replace, so it was "
            "left alone. Give -o a new or empty folder."
        ) from error


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes its place for work in progress, and holds it against a second calibration."""
    check_output(folder)
    (folder / WORK).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / WORK / "lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise DemurError(f"Another calibration is writing {folder}. Wait, or change -o.") from error
    with lock:
        for left in [*folder.glob(".*.partial"), *(folder / WORK).rglob(".*.partial")]:
            left.unlink()
        _refused_report(folder).unlink(missing_ok=True)
        (refusal := folder / WORK / _REFUSAL).unlink(missing_ok=True)
        try:
            yield
        except DemurError as error:  # the same command would not resume, but fail again
            refusal.write_text(error.lines[0], "utf-8", "replace")
            raise


def _refused_report(folder: Path) -> Path:
    """An earlier calibration keeps its own report."""
    return folder / ("refused-report.html" if (folder / MANIFEST).exists() else REPORT)


def write_refused_report(folder: Path, report: str) -> Path:
    write_atomically(path := _refused_report(folder), report.encode())
    return path


def write_calibration(
    folder: Path,
    card: Card,
    classifier: onnx.ModelProto,
    detector: onnx.ModelProto,
    scores: Scores,
    checks: Features,
    report: str,
) -> Calibration:
    contents = {
        CLASSIFIER: classifier.SerializeToString(),
        DETECTOR: detector.SerializeToString(),
        SCORES: scores.to_bytes(),
        FITTED: scores.fitted_bytes(),
        CHECKS: npz_bytes(checks),
    }
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    for name, content in contents.items():
        write_atomically(folder / _stored_name(name, digests[name]), content)
    # Staged first, so that a full disk cannot leave one calibration with another's report.
    write_atomically(folder / WORK / REPORT, report.encode())
    manifest = msgspec.json.encode(_Manifest(FORMAT, card, digests))
    write_atomically(folder / MANIFEST, msgspec.json.format(manifest, indent=1))
    (folder / WORK / REPORT).replace(folder / REPORT)
    current = {_stored_name(name, digest) for name, digest in digests.items()}
    for file in folder.iterdir():
        if _OURS.fullmatch(file.name) and file.name not in current:
            file.unlink()
    return Calibration(folder)
