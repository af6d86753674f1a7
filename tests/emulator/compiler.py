"""Turns CUDA source into a shared library for the emulator, with g++ and a cache on disk."""

import ctypes
import fcntl
import hashlib
import json
import re
import subprocess
from collections import Counter
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parent.parent / ".emulator_cache"

# Fortified longjmp refuses to change stacks. Contraction would fuse __fmul_rn and __fadd_rn.
COMMON = ["-std=c++17", "-fPIC", "-fno-plt", "-U_FORTIFY_SOURCE", "-ffp-contract=off", f"-I{HERE}"]
KERNEL_FLAGS = [
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fno-gnu-unique",
    "-fno-math-errno",
    "-include",
    "cuda.h",
]
INSTRUMENTED = [
    "-O1",
    "-fsanitize=thread,bounds,shift,signed-integer-overflow,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
]

KERNEL = re.compile(r'extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)')
DYNAMIC_SHARED = re.compile(r"extern __shared__ ([\w ]+) (\w+)\[\];")
STATIC_SHARED = re.compile(r"__shared__ ([\w ]+) (\w+)((?:\[[^\]]+\])*);")


@cache
def runtime():
    path = _build((HERE / "runtime.cpp").read_text(), ["-O2", "-fno-semantic-interposition"])
    library = ctypes.CDLL(str(path))
    library.run_kernel.restype = ctypes.c_char_p
    return library


def compile_kernels(code, architecture):
    flags = [*KERNEL_FLAGS, *INSTRUMENTED, f"-D__CUDA_ARCH__={architecture}"]
    return ctypes.CDLL(str(_build(_as_cpp(code), flags, runtime()._name)))


class LineCoverage:
    """Compiles kernels that count the runs of each line, and check nothing."""

    def __init__(self, folder):
        self._folder, self._libraries = folder, {}

    def compile_kernels(self, code, architecture):
        built = self._folder / f"{len(self._libraries)}.so"
        source = f'extern "C" void __gcov_dump();\n{_as_cpp(code)}\n#line 1 "dump"\n'
        source += 'extern "C" void save_counts() { __gcov_dump(); }'
        flags = [*COMMON, *KERNEL_FLAGS, f"-D__CUDA_ARCH__={architecture}", "--coverage"]
        compiled = built.with_suffix(".o")
        _gxx(*flags, "-xc++", "-c", "-", "-o", compiled, source=source)
        _gxx("-shared", "--coverage", "-Wl,-Bsymbolic", compiled, runtime()._name, "-o", built)
        self._libraries[compiled] = ctypes.CDLL(str(built))
        return self._libraries[compiled]

    def counts(self):
        """By file name and line number, for the lines that have code."""
        counts = Counter()
        for compiled, library in self._libraries.items():
            library.save_counts()
            command = ["gcov", "--json-format", "--stdout", compiled]
            report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
            for file in report["files"]:
                for line in file["lines"]:
                    counts[file["file"], line["line_number"]] += line["count"]
        return counts


def _as_cpp(code):
    """Only shared memory needs rewriting: each resident block gets its own from the runtime."""

    def static_shared(match):
        kind, name, shape = match.groups()
        tag = f"{name}_tag"  # its address tells a template's instances apart
        memory = f'emulator::static_shared(&{tag}, "{name}", sizeof({kind}{shape}))'
        return f"static char {tag}; auto& {name} = *static_cast<{kind}(*){shape}>({memory});"

    code = DYNAMIC_SHARED.sub(r"\1* \2 = static_cast<\1*>(emulator::dynamic_shared());", code)
    code = STATIC_SHARED.sub(static_shared, code)
    return code + "".join(f"\nEXPORT_KERNEL({name})" for name in KERNEL.findall(code))


def _build(source, flags, *libraries):
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    recipe = repr((source, COMMON, flags, libraries, headers, _toolchain()))
    library = CACHE / f"{hashlib.sha256(recipe.encode()).hexdigest()[:20]}.so"
    CACHE.mkdir(exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test processes that run side by side build it once
        if not library.exists():
            compiled, linked = library.with_suffix(".o"), library.with_suffix(".partial")
            _gxx(*COMMON, *flags, "-xc++", "-c", "-", "-o", compiled, source=source)
            # Linked apart, since -fsanitize would bring in the sanitizers' own runtimes.
            _gxx("-shared", "-Wl,-z,defs,-Bsymbolic", compiled, *libraries, "-o", linked)
            compiled.unlink()
            linked.rename(library)
    return library


@cache
def _toolchain():
    return _gxx("-dumpmachine") + _gxx("--version")


def _gxx(*arguments, source=None):
    run = subprocess.run(["g++", *arguments], input=source, capture_output=True, encoding="utf-8")
    if run.returncode:
        raise RuntimeError(f"g++ failed:\n{run.stderr}")
    return run.stdout
