"""One atlas carried onto a patient by ANTs or elastix, with default settings. Prints the CPU seconds, imports left out.

    PYTHON benchmarks/registration_peers.py PEER PATIENT ATLAS ATLAS_CT OUTPUT_GRID OUTPUT

`pseudo_ct.py` calls this with a Python that has antspyx and itk-elastix. It needs no planmaps.
"""

import sys
import time


def with_ants(kind: str, patient: str, atlas: str, ct: str, grid: str, output: str) -> float:
    import ants

    start = time.process_time()
    found = ants.registration(ants.image_read(patient), ants.image_read(atlas), kind)
    moved = ants.apply_transforms(
        ants.image_read(grid), ants.image_read(ct), found["fwdtransforms"], defaultvalue=-1000
    )
    ants.image_write(moved, output)
    return time.process_time() - start


def with_elastix(patient: str, atlas: str, ct: str, grid: str, output: str) -> float:
    import itk

    settings = itk.ParameterObject.New()
    for stage in ("rigid", "affine", "bspline"):
        settings.AddParameterMap(settings.GetDefaultParameterMap(stage))
    settings.SetParameter(0, "AutomaticTransformInitialization", "true")
    settings.SetParameter(0, "AutomaticTransformInitializationMethod", "CenterOfGravity")
    fixed, moving, hu, like = (itk.imread(path, itk.F) for path in (patient, atlas, ct, grid))
    start = time.process_time()
    _, found = itk.elastix_registration_method(fixed, moving, parameter_object=settings, log_to_console=False)
    found.SetParameter("DefaultPixelValue", "-1000")
    found.SetParameter("Size", [str(count) for count in itk.size(like)])
    found.SetParameter("Spacing", [str(step_mm) for step_mm in like.GetSpacing()])
    found.SetParameter("Origin", [str(place_mm) for place_mm in like.GetOrigin()])
    found.SetParameter("Direction", [str(cosine) for cosine in itk.array_from_matrix(like.GetDirection()).T.ravel()])
    itk.imwrite(itk.transformix_filter(hu, found), output)
    return time.process_time() - start


if __name__ == "__main__":
    peer, *files = sys.argv[1:]
    print(with_elastix(*files) if peer == "elastix" else with_ants(peer, *files))
