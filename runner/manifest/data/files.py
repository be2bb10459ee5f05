"""Read the data files that an `init` can name: NumPy arrays, images and Matrix Market matrices.

Planning needs only a file's shape, which `read_header` takes from its first bytes. The worker calls
`read_array`. Pillow and SciPy are slow to import, so each is imported only for a file of its kind.
"""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import UserError

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".webp")
_MATRICES = (".mtx", ".mtx.gz")
_ENDINGS = (".npy", ".npz", *_IMAGES, *_MATRICES)
_MODE_BY_CHANNELS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # These are Pillow's 8-bit modes.
_READ_ERRORS = (OSError, ValueError, EOFError, OverflowError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Header:
    """What a data file says about its array, without the values."""

    shape: tuple[int, ...]
    is_complex: bool = False


@dataclass(frozen=True)
class CsrMatrix:
    """A sparse matrix as compressed rows. Row r has `values[row_starts[r] : row_starts[r + 1]]`."""

    shape: tuple[int, int]
    values: NDArray[Any]
    row_starts: NDArray[Any]
    columns: NDArray[Any]

    def arrays(self, values: str, row_starts: str, columns: str) -> dict[str, NDArray[Any]]:
        """Return the three arrays under these names."""
        return {values: self.values, row_starts: self.row_starts, columns: self.columns}


def is_data_file(init: object) -> bool:
    """Return whether `init` is the name of a data file of a kind that the runner reads."""
    return isinstance(init, str) and init.lower().endswith(_ENDINGS)


def read_header(path: Path, argument: str, channels: int | None = None) -> Header:
    """Return the shape that `read_array` would give for the same arguments."""
    name = path.name.lower()
    with _reading(path):
        if name.endswith(_IMAGES):
            with _open_image(path) as image:
                count = channels or _own_channels(image)
                return Header((image.height, image.width, count)[: 2 if count == 1 else 3])
        if name.endswith(_MATRICES):
            from scipy.io import mminfo

            rows, columns, _, _, field, _ = mminfo(path)
            return Header((rows, columns), field == "complex")
        with _open_numpy(path, argument) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        return Header(shape, dtype.kind == "c")


def read_array(path: Path, argument: str, channels: int | None = None) -> NDArray[Any]:
    """Return the array that the file holds for the argument with this name.

    An image is converted to `channels` channels. With None, it keeps its own.
    """
    name = path.name.lower()
    with _reading(path):
        if name.endswith(_IMAGES):
            with _open_image(path) as image:
                return _pixels(image, channels or _own_channels(image))
        if name.endswith(_MATRICES):
            from scipy.io import mmread

            matrix = mmread(path)
            return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())
        if name.endswith(".npy"):
            return np.asarray(np.load(path, mmap_mode="r"))
        with _open_numpy(path, argument) as file:
            return np.lib.format.read_array(file)


def read_csr(path: Path, argument: str) -> CsrMatrix:
    """Read a matrix, sparse or not, in the CSR format. Entries in the same place are added up."""
    from scipy import io, sparse

    name = path.name.lower()
    with _reading(path):
        if name.endswith(_MATRICES):
            stored = io.mmread(path)
        elif name.endswith(".npz") and _is_from_scipy(path):
            stored = sparse.load_npz(path)
        else:
            stored = read_array(path, argument, 1)
        if stored.ndim != 2:
            raise ValueError(f"it has the shape {stored.shape}, and a matrix has two dimensions")
        matrix = sparse.csr_array(stored)
        matrix.sum_duplicates()  # This also sorts each row by column.
    return CsrMatrix(matrix.shape, matrix.data, matrix.indptr, matrix.indices)


def _is_from_scipy(path: Path) -> bool:
    """Whether `scipy.sparse.save_npz` wrote this archive."""
    with zipfile.ZipFile(path) as archive:
        return {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise UserError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None


@contextmanager
def _open_numpy(path: Path, argument: str) -> Iterator[IO[bytes]]:
    """Open a `.npy` file. In a `.npz` archive, open the only array, or the argument's own."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        if argument not in members and len(members) != 1:
            raise ValueError(f"it has no array '{argument}', only {', '.join(members) or 'none'}")
        with archive.open(members.get(argument) or archive.namelist()[0]) as member:
            yield member


def _open_image(path: Path) -> Any:
    from PIL import Image

    # Pillow's limit protects servers from hostile files. Here, the free memory is the limit.
    Image.MAX_IMAGE_PIXELS = None
    return Image.open(path)


def _own_channels(image: Any) -> int:
    if image.mode == "P":  # Each pixel is an index into a palette of colours.
        return 4 if "transparency" in image.info else 3
    return 3 if image.mode == "CMYK" else len(image.getbands())


def _pixels(image: Any, channels: int) -> NDArray[Any]:
    # Pillow would clip a grey image of 16 or 32 bits to 255 if it converted the image.
    if image.mode.startswith(("I", "F")):
        if channels != 1:
            raise ValueError(f"it has one channel of over 8 bits, and the buffer has {channels}")
        return np.asarray(image)
    if channels not in _MODE_BY_CHANNELS:
        raise ValueError(f"an image has 1 to 4 channels, and the buffer has {channels}")
    return np.asarray(image.convert(_MODE_BY_CHANNELS[channels]))
