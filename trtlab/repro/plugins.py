"""Takes the user's plugin libraries along, into a reproducer or a kit."""

import filecmp
import shutil
from pathlib import Path


def copy_plugin(path: str, folder: Path) -> str:
    """Copies the library into plugins/ under its own name, and returns its path from `folder`."""
    place, name = folder / "plugins", Path(path).name
    # Another library may have the same name.
    while (place / name).exists() and not filecmp.cmp(path, place / name, shallow=False):
        place /= "next"
    place.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, place / name)
    return (place / name).relative_to(folder).as_posix()
