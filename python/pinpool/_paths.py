"""Where the package has its keeper program, its shared library and its headers."""

from pathlib import Path

from . import _native

# Not this file's folder, which in an editable install is the checkout's.
_PREFIX = Path(_native.__file__).parent

KEEPER: Path = _PREFIX / "libexec" / "pinpool-keeper"


def get_include() -> str:
    """The folder for the compiler's -I, with all that the C and C++ headers include."""
    return str(_PREFIX / "include")


def get_library_dir() -> str:
    """The folder for the linker's -L, with the libpinpool that this package has loaded.

    Its subfolders `cmake/pinpool` and `pkgconfig` serve find_package and pkg-config.
    """
    return str(_PREFIX / "lib")
