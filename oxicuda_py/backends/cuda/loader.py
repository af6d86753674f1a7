"""Finds the kernels' sources, and compiles each once for a GPU."""

import re
import threading
from pathlib import Path
from typing import Any

OPTIONS = ("--std=c++17",)

_INCLUDE = re.compile(r'#include "([\w.]+)"')


def kernel_folder() -> Path:
    """Inside the package when it is installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"


def source_of(name: str) -> str:
    """kernels/<name>.cu with its headers joined in, since CuPy's cache would miss their changes."""
    folder, joined = kernel_folder(), set()

    def expand(file: str) -> str:
        if file in joined:
            return ""
        joined.add(file)
        lines = [f'#line 1 "{file}"']
        for number, line in enumerate((folder / file).read_text("ascii").splitlines(), 1):
            if include := _INCLUDE.match(line):
                lines += [expand(include[1]), f'#line {number + 1} "{file}"']
            else:
                lines.append("" if line == "#pragma once" else line)
        return "\n".join(lines)

    return expand(f"{name}.cu") + "\n"


class Loader:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._modules: dict[str, Any] = {}
        self._kernels: dict[str, Any] = {}
        self._lock = threading.Lock()

    def kernel(self, name: str) -> Any:
        """The cupy.RawKernel for "file.function"."""
        file, function = name.split(".")
        with self._lock:
            if file not in self._modules:
                self._modules[file] = self._cupy.RawModule(code=source_of(file), options=OPTIONS)
            if name not in self._kernels:
                self._kernels[name] = self._modules[file].get_function(function)
            return self._kernels[name]
