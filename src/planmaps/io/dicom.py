"""Sorts the DICOM files of a folder into stacks: sets of parallel slices that make one volume each."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np

from planmaps.errors import PlanmapsError
from planmaps.io.acquisition import Acquisition
from planmaps.io.dicom_files import DicomFile, Header, dicom_files, read_headers
from planmaps.io.dicom_frames import Frame, Pixels, frames_of, inflated_pixels
from planmaps.io.dicom_roles import acquisition_in, stated_kev, stated_scale
from planmaps.io.dicom_values import value_reader
from planmaps.io.planes import Planes, square_axes
from planmaps.io.roles import NOT_VOLUMES, Choice, check_role, label_pairs
from planmaps.io.series import Series
from planmaps.io.units import in_units

_SAME_POSITION_MM = 0.011
# Frames that differ in one of these are never slices of one volume.
_IDENTITY = [
    "SeriesInstanceUID",
    "PatientID",
    "FrameOfReferenceUID",
    "Modality",
    "ImageType",
    "FrameType",
    "SeriesDescription",
    "ConvolutionKernel",
]
_SETTINGS = ("KVP", "EchoTime", "EffectiveEchoTime")
# What may tell apart two passes over the same positions.
_PASSES = (
    "AcquisitionNumber",
    "FrameAcquisitionNumber",
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "StackID",
)


@dataclass(frozen=True)
class Stack:
    """The frames of one volume in order along their normal, or one DICOM object of another kind."""

    name: str
    frames: Sequence[Frame]
    acquisition: Acquisition
    notes: tuple[str, ...] = ()
    problem: str | None = None

    @property
    def files(self) -> list[DicomFile]:
        return list({frame.file.path: frame.file for frame in self.frames}.values())

    @property
    def description(self) -> str:
        header, record = self.frames[0].header, self.acquisition
        parts = [
            f"series {header.text('SeriesNumber')}" if header.text("SeriesNumber") else "",
            repr(header.text("SeriesDescription")) if header.text("SeriesDescription") else "",
            f"{record.kev:g} keV" if record.kev else f"{record.kvp:g} kVp" if record.kvp else "",
            record.kernel or "",
            f"TE {record.echo_time_ms:g} ms" if record.echo_time_ms else "",
            f"acquisition {header.text('AcquisitionNumber')}" if header.text("AcquisitionNumber") else "",
            f"{len(self.frames)} slice{'s' * (len(self.frames) > 1)}" if record.role not in NOT_VOLUMES else "",
            f"first file {self.frames[0].file.path.name}",
        ]
        return ", ".join(filter(None, parts))

    def series(self) -> Series:
        check_role(self.name, self.acquisition, None)
        if self.problem:
            raise PlanmapsError(self.problem)
        header, role = self.frames[0].header, self.acquisition.role
        padded = role not in ("mr", "image")
        read, notes = value_reader(self.frames, padded)
        series = self._planes().series(read, padded)
        notes += self.notes + series.notes
        series = replace(series, acquisition=self.acquisition, notes=notes, description=self.description)
        return in_units(series, role, stated_scale(header, role)) if role in ("rho_e", "zeff") else series

    def _planes(self) -> Planes:
        header = self.frames[0].header
        if len(spacing_mm := header.numbers("PixelSpacing")) != 2:
            raise PlanmapsError(f"{self.frames[0].file.path} has no PixelSpacing. Export the series again.")
        in_plane = square_axes(self.name, np.reshape(header.numbers("ImageOrientationPatient"), (2, 3)).T)
        nominal_mm = abs(header.number("SpacingBetweenSlices") or 0) or header.number("SliceThickness") or 1.0
        return Planes(
            self.name,
            (header.word("Columns") or 0, header.word("Rows") or 0),
            (spacing_mm[1], spacing_mm[0]),
            np.column_stack([in_plane, np.cross(*in_plane.T) + 0.0]),
            _positions_mm(self.frames),
            nominal_mm,
        )


def find_stacks(path: str | PathLike[str]) -> list[Stack]:
    """Every stack and other object at or below `path`. Where there are several, they are named `path#1`, ..."""
    return stacks_in(dicom_files(path), str(path))


def one_stack(source: str | PathLike[str] | Iterable[str | PathLike[str]], role: str | None = None) -> Stack:
    """The stack in a folder that suits `role`, or the one that a list of files makes up."""
    if isinstance(source, str | PathLike):
        choice = Choice.parse(source)
        stacks = find_stacks(choice.path)
    else:
        paths = [Path(path) for path in source]
        choice = Choice(paths[0].parent)
        stacks = stacks_in(read_headers(paths), str(choice.path))
    stack = choice.among(stacks, role)
    return replace(stack, acquisition=choice.overrule(stack.acquisition))


def stacks_in(files: Sequence[DicomFile], name: str) -> list[Stack]:
    files = [file for file in files if "DirectoryRecordSequence" not in file.header]
    whole = [file for file in files if "SeriesInstanceUID" in file.header or file.pixel_tag]
    cut = [
        file for file in whole if file.pixel_tag is None and file.text("Modality") in ("CT", "MR") and _is_image(file)
    ]
    lost = len(files) - len(whole)
    if lost and not whole:
        raise PlanmapsError(f"{files[0].path} is damaged or truncated. Copy or export it again.")
    notes = (f"{lost} DICOM file(s) in the folder are too damaged to read, and were left out.",) if lost else ()
    damaged = {file.text("SeriesInstanceUID"): file.path for file in cut}
    skipped = {file.path for file in cut}
    frames = [frame for file in whole if file.path not in skipped for frame in frames_of(file)]
    stacks = [stack for series in _split(frames, _identity) for stack in _stacks_of_series(series)]
    if cut and not stacks:
        raise PlanmapsError(_cut_short(cut[0].path))
    stacks.sort(key=_order)
    records = label_pairs([stack.acquisition for stack in stacks])
    named = []
    for number, (stack, record) in enumerate(zip(stacks, records, strict=True), 1):
        path = damaged.get(record.series_uid or "")
        problem = _cut_short(path) if path else stack.problem
        named.append(
            Stack(f"{name}#{number}" if len(stacks) > 1 else name, stack.frames, record, stack.notes + notes, problem)
        )
    return named


def _is_image(file: DicomFile) -> bool:
    return file.text("SOPClassUID").startswith(("1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.4.1")) or (
        file.text("SOPClassUID") == "1.2.840.10008.5.1.4.1.1.4"
    )


def _cut_short(path: Path) -> str:
    return f"{path} is truncated: it has no pixel data. Copy or export it again."


def _identity(frame: Frame) -> Hashable:
    header = frame.header
    if header.text("Modality").startswith("RT"):
        return frame.file.path
    return (*map(header.text, _IDENTITY), *map(header.numbers, _SETTINGS), stated_kev(header))


def _stacks_of_series(frames: list[Frame]) -> list[Stack]:
    record = acquisition_in(frames[0].header)
    if record.role in NOT_VOLUMES:
        return [Stack("", frames, record)]
    unplaced = [frame for frame in frames if not _is_placed(frame.header)]
    if len(unplaced) == len(frames):
        return [
            Stack(
                "",
                frames,
                replace(
                    record, role="picture", role_evidence="it has no ImagePositionPatient or ImageOrientationPatient"
                ),
            )
        ]
    if unplaced:
        return [
            Stack(
                "",
                frames,
                record,
                problem=f"{unplaced[0].file.path} has no valid position or orientation, unlike the other slices of its series. Export the series again.",
            )
        ]
    groups = _parallel_groups(frames)
    stacks = []
    for group in groups:
        if len(group) == 1 and (largest := max(groups, key=len))[2:] and abs(_normal(group) @ _normal(largest)) < 0.9:
            evidence = "it is one image across the other slices of its series"
            stacks.append(Stack("", group, replace(record, role="localizer", role_evidence=evidence)))
        else:
            stacks += _passes(group, record.modality == "MR")
    return stacks


def _is_placed(header: Header) -> bool:
    position, orientation = header.numbers("ImagePositionPatient"), header.numbers("ImageOrientationPatient")
    return (len(position), len(orientation)) == (3, 6) and all(abs(value) < 1e6 for value in position + orientation)


def _parallel_groups(frames: list[Frame]) -> list[list[Frame]]:
    """By size, pixel spacing and orientation, whose last digits often vary from slice to slice."""
    groups: list[tuple[np.ndarray, list[Frame]]] = []
    for same in _split(frames, lambda frame: _plane(frame.header)):
        plane = np.array(_plane(same[0].header))
        near = (
            members for known, members in groups if known.shape == plane.shape and np.abs(known - plane).max() < 2e-4
        )
        if (members := next(near, None)) is None:
            groups.append((plane, same))
        else:
            members += same
    return [members for _, members in groups]


def _plane(header: Header) -> tuple[float, ...]:
    size = (header.word("Rows") or 0, header.word("Columns") or 0)
    return (*size, *header.numbers("ImageOrientationPatient"), *header.numbers("PixelSpacing"))


def _passes(frames: list[Frame], may_interleave: bool) -> list[Stack]:
    """One stack, or one for each time that the scanner went over the same stretch."""
    frames, count = _without_copies(_in_order(frames)), len(frames)
    notes = (
        (f"{count - len(frames)} slice(s) are there twice; the copies were left out.",) if count > len(frames) else ()
    )

    def stacks(parts: Iterable[list[Frame]], problem: str | None = None) -> list[Stack]:
        return [Stack("", part, acquisition_in(part[0].header), notes, problem) for part in parts]

    at_positions = _by_position(frames)
    repeated = len(at_positions) < len(frames)
    if not repeated:
        parts = _split(frames, lambda frame: frame.header.text("AcquisitionNumber"))
        spans = sorted(_depths_mm(part)[[0, -1]].tolist() for part in parts) if len(parts) > 1 else []
        woven = any(after[0] < before[1] for before, after in pairwise(spans))
        return stacks(parts if woven and not may_interleave else [frames])
    keys: list[Callable[[Frame], Hashable]] = [
        lambda frame, keyword=keyword: frame.header.text(keyword) for keyword in _PASSES
    ]  # type: ignore[misc]
    for key in (*keys, lambda frame: frame.file.path.parent, lambda frame: frame.file.path):
        parts = _split(frames, key)
        if all(1 < len(_by_position(part)) == len(part) for part in parts):
            return stacks(parts)
    numbers = [{frame.header.number("InstanceNumber") for frame in group} - {None} for group in at_positions]
    if len({*map(len, numbers), *map(len, at_positions)}) == 1:
        by_instance = [
            sorted(group, key=lambda frame: frame.header.number("InstanceNumber") or 0) for group in at_positions
        ]
        return stacks(map(list, zip(*by_instance, strict=True)))
    first, second = next(group for group in at_positions if len(group) > 1)[:2]
    return stacks(
        [frames],
        f"{first.file.path} and {second.file.path} are different images at one position, and nothing in their headers sorts the series into volumes. Put each acquisition in its own folder.",
    )


def _without_copies(frames: list[Frame]) -> list[Frame]:
    """A file copied twice has the same UID, position and values."""

    def content(frame: Frame) -> Hashable:
        try:
            return frame.header.text("RescaleIntercept"), Pixels.of(frame, inflated_pixels).stored().tobytes()
        except PlanmapsError:
            return frame.file.path

    kept = []
    for group in _by_position(frames):
        for same_uid in (
            _split(group, lambda frame: (frame.header.text("SOPInstanceUID"), frame.index))
            if len(group) > 1
            else [group]
        ):
            kept += same_uid if len(same_uid) == 1 else [copies[0] for copies in _split(same_uid, content)]
    return kept


def _by_position(frames: list[Frame]) -> list[list[Frame]]:
    """`frames` are in order."""
    starts = np.flatnonzero(np.diff(_depths_mm(frames)) > _SAME_POSITION_MM) + 1
    return [frames[start:stop] for start, stop in pairwise([0, *starts.tolist(), len(frames)])]


def _in_order(frames: list[Frame]) -> list[Frame]:
    return [frames[k] for k in np.argsort(_depths_mm(frames), kind="stable")]


def _depths_mm(frames: Sequence[Frame]) -> np.ndarray:
    return _positions_mm(frames) @ _normal(frames)


def _positions_mm(frames: Sequence[Frame]) -> np.ndarray:
    return np.array([frame.header.numbers("ImagePositionPatient") for frame in frames])


def _normal(frames: Sequence[Frame]) -> np.ndarray:
    return np.cross(*np.reshape(frames[0].header.numbers("ImageOrientationPatient"), (2, 3)))


def _order(stack: Stack) -> tuple[object, ...]:
    header, record = stack.frames[0].header, stack.acquisition
    numbers = (header.number(keyword) or 0 for keyword in ("AcquisitionNumber", "InstanceNumber"))
    return (
        record.role in NOT_VOLUMES,
        header.number("SeriesNumber") or 0,
        record.kev or record.kvp or 0,
        *numbers,
        str(stack.frames[0].file.path),
    )


def _split(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())
