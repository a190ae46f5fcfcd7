"""Tells an OpenMP program from one that only might load a runtime later."""

import mmap
import re

_RUNTIME = re.compile(rb"\0lib(?:gomp|omp|iomp5|nvomp|xlsmp|craymp)\.so[.\d]*\0")
# The names of needed libraries stand near the start of an ELF file.
_SEARCHED = 16 * 2**20


def uses_openmp(program: str) -> bool:
    try:
        with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            return image[:4] == b"\x7fELF" and _RUNTIME.search(image, 0, _SEARCHED) is not None
    except (OSError, ValueError):
        return False
