"""Writes images as DICOM series for tests. `slices` gives datasets to spoil before `save`."""

import copy
import random
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

SOP_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
FRAME_OF_REFERENCE, STUDY = "2.25.1001", "2.25.1002"


def decimals(values):
    return [format_number_as_ds(float(value)) for value in values]


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def store(dataset, values, slope=1.0, intercept=-1024.0, dtype="int16"):
    """Make `values` the real values of a slice."""
    stored = np.rint((np.asarray(values, float) - intercept) / slope)
    limits = np.iinfo(dtype)
    assert limits.min <= stored.min() and stored.max() <= limits.max
    dataset.Rows, dataset.Columns = stored.shape
    dataset.BitsAllocated = dataset.BitsStored = limits.bits
    dataset.HighBit, dataset.PixelRepresentation = limits.bits - 1, int(limits.min < 0)
    dataset.RescaleSlope, dataset.RescaleIntercept = decimals([slope, intercept])
    dataset.add_new("PixelData", "OW", stored.astype(dtype).tobytes())


def slices(image, modality="CT", slope=1.0, intercept=None, dtype="int16", **attributes):
    """One dataset a slice. Series share a patient, study and frame of reference unless `attributes` say otherwise."""
    direction, series_uid = np.reshape(image.GetDirection(), (3, 3)), uid.generate_uid()
    intercept = (-1024.0 if modality == "CT" else 0.0) if intercept is None else intercept
    datasets = []
    for k, values in enumerate(sitk.GetArrayViewFromImage(image)):
        dataset = item(
            SOPClassUID=SOP_CLASSES[modality],
            SOPInstanceUID=uid.generate_uid(),
            Modality=modality,
            ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
            PatientName="Phantom^Test",
            PatientID="PHANTOM-1",
            PatientPosition="HFS",
            StudyInstanceUID=STUDY,
            SeriesInstanceUID=series_uid,
            FrameOfReferenceUID=FRAME_OF_REFERENCE,
            SeriesNumber=1,
            InstanceNumber=k + 1,
            ImagePositionPatient=decimals(image.TransformIndexToPhysicalPoint((0, 0, k))),
            ImageOrientationPatient=decimals(direction[:, :2].T.ravel()),
            PixelSpacing=decimals(image.GetSpacing()[1::-1]),
            SliceThickness=decimals(image.GetSpacing()[2:])[0],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
        )
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        store(dataset, values, slope, intercept, dtype)
        dataset.update(attributes)
        datasets.append(dataset)
    return datasets


def enhanced(datasets, per_frame_spacing=False):
    """The slices as one enhanced multi-frame image, with its frames shuffled."""
    datasets = random.Random(1).sample(datasets, len(datasets))
    whole = copy.deepcopy(datasets[0])
    whole.SOPClassUID = uid.EnhancedCTImageStorage if whole.Modality == "CT" else uid.EnhancedMRImageStorage
    measures = {"PixelMeasuresSequence": [item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness)]}
    orientation = [item(ImageOrientationPatient=whole.ImageOrientationPatient)]
    whole.SharedFunctionalGroupsSequence = [
        item(PlaneOrientationSequence=orientation, **({} if per_frame_spacing else measures))
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                item(RescaleSlope=one.RescaleSlope, RescaleIntercept=one.RescaleIntercept)
            ],
            **(measures if per_frame_spacing else {}),
        )
        for one in datasets
    ]
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "SliceThickness",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        del whole[keyword]
    whole.NumberOfFrames, whole.PixelData = len(datasets), b"".join(one.PixelData for one in datasets)
    return whole


def save(datasets, folder):
    """Under names that have no extension and say nothing of the order. A folder can take several series."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    first = len(list(folder.iterdir()))
    for number, dataset in enumerate(random.Random(0).sample(datasets, len(datasets)), first):
        dataset.save_as(folder / f"IM{number:04}", enforce_file_format=True)
    return folder


def write_dicom(folder, image, modality="CT", **attributes):
    return save(slices(image, modality, **attributes), folder)
