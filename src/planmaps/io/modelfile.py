"""A model is one file: a ZIP archive of `manifest.json` and plain `.npy` arrays. Nothing in it is code."""

import hashlib
import json
import zipfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from planmaps.errors import PlanmapsError
from planmaps.io.output import PathText, new_file
from planmaps.version import __version__

FORMAT = "planmaps-model"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelFile:
    """The manifest has at least `job`, `method` and `settings`."""

    manifest: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def digest(self) -> str:
        """A SHA-256 of the content, for provenance."""
        digest = hashlib.sha256(json.dumps(self.manifest, sort_keys=True).encode())
        for name in sorted(self.arrays):
            digest.update(name.encode() + self.arrays[name].tobytes())
        return digest.hexdigest()

    def write(self, path: PathText, overwrite: bool = False) -> None:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "product_version": __version__}
        with new_file(path, overwrite) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("manifest.json", json.dumps(header | self.manifest, indent=2, allow_nan=False))
            for name, array in self.arrays.items():
                with archive.open(f"{name}.npy", "w") as file:
                    np.save(file, array, allow_pickle=False)

    @classmethod
    def read(cls, path: PathText) -> "ModelFile":
        try:
            with zipfile.ZipFile(path) as archive:
                manifest = json.loads(archive.read("manifest.json"))
                if manifest.pop("format") != FORMAT:
                    raise KeyError("format")
                version, product = manifest.pop("format_version"), manifest.pop("product_version")
                names = [name for name in archive.namelist() if name.endswith(".npy") and version <= FORMAT_VERSION]
                arrays = {name.removesuffix(".npy"): np.load(archive.open(name), allow_pickle=False) for name in names}
        except FileNotFoundError:
            raise PlanmapsError(f"The model {path} does not exist.") from None
        except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
            raise PlanmapsError(f"{path} is not a planmaps model, or is damaged.") from error
        if version > FORMAT_VERSION:
            raise PlanmapsError(f"{path} was made by planmaps {product}, which is newer than this one. Upgrade.")
        return cls(manifest, arrays)
