"""Why CUDA does not work, and what to do about it, in one line each."""

from oxicuda_py.backends.cuda import gpu_present

_INSTALL = (
    "pip install 'oxicuda_py[cuda12]', or 'oxicuda_py[cuda13]' if nvidia-smi shows CUDA 13 and "
    "the card is no older than Turing"
)
_NO_GPU = (
    "No NVIDIA GPU was found. Check nvidia-smi, CUDA_VISIBLE_DEVICES and, in Docker, --gpus all; "
    "or use the cpu backend."
)
_LIBRARIES = ("nvrtc", "cublas", "cusolver", "cuda header", "cuda_path")


def for_import(error: Exception) -> str:
    if not (isinstance(error, ModuleNotFoundError) and error.name == "cupy"):
        return f"CuPy does not load ({_brief(error)}). Remove every cupy package, then {_INSTALL}."
    if gpu_present():
        return f"There is an NVIDIA GPU, but CuPy is not installed: {_INSTALL}."
    return f"{_NO_GPU} A GPU also needs CuPy: {_INSTALL}."


def for_old_version(version: str) -> str:
    return f"CuPy {version} is older than 14.1. To upgrade it, {_INSTALL}."


def for_driver(error: Exception) -> str:
    if not gpu_present():
        return _NO_GPU
    return (
        f"CUDA does not start ({_brief(error)}). Update the NVIDIA driver and restart the machine, "
        "or install the extra, cuda12 or cuda13, that matches the version in nvidia-smi."
    )


def for_self_check(error: Exception) -> str:
    cause = _brief(error)
    if "out of memory" in cause.lower():
        return f"The GPU is full ({cause}). Stop other programs that use it, or choose another."
    if "gpu-architecture" in str(error):
        return (
            f"This CUDA cannot compile for the card ({cause}). Use the cuda12 extra for a card "
            "older than Turing, and cuda13 for the newest."
        )
    if any(library in str(error).lower() for library in _LIBRARIES):
        return f"A CUDA library is missing or broken ({cause}): {_INSTALL}."
    return (
        f"The GPU failed its self-check ({cause}). Use the cpu backend, and report this with the "
        "output of `oxicuda doctor`."
    )


def _brief(error: Exception) -> str:
    text = " ".join(str(error).replace("==", "").split())  # CuPy frames its messages with rules
    return f"{type(error).__name__}: {text[:300]}"
