"""Stand-ins for NVIDIA's libraries, over which the real onnxruntime-gpu runs without a GPU.

Every call succeeds, and is written to the file that STAND_IN_LOG names. No kernel runs, so they
show where nodes go and what a frame asks of the driver, but no number and no time.
"""

import re
import subprocess
from pathlib import Path

_SOURCE = Path(__file__).with_name("nvidia.c")
_CUDNN = "libcudnn.so.9"
# Of the symbols that carry no version.
_LIBRARY_OF = {
    "cu[A-Z]": "libcuda.so.1",
    "createInfer|getInferLib|getPluginRegistry": "libnvinfer.so.10",
    "createNvOnnx": "libnvonnxparser.so.10",
}


def build(providers: Path, headers: Path, folder: Path) -> None:
    """Writes the libraries to cuda/, cudnn/ and tensorrt/ in `folder`, so that each can be missing.

    `providers` is the folder of ONNX Runtime's libraries, and `headers` has CUDA's.
    """
    needed = _needed(providers)
    folder.mkdir()
    written = set(re.findall(r"^\w[\w *]* (\w+)\(", _SOURCE.read_text(), re.MULTILINE))
    others = sorted(set().union(*needed.values()) - written)
    (folder / "others.h").write_text("".join(f"{_form_of(name)}({name})\n" for name in others))
    compiled = folder / "nvidia.o"
    _gcc("-c", "-fPIC", "-Wall", "-Werror", "-I", headers, "-I", folder, _SOURCE, "-o", compiled)
    for library, names in needed.items():
        part = "cudnn" if library == _CUDNN else "tensorrt" if "libnv" in library else "cuda"
        (folder / part).mkdir(exist_ok=True)
        exports = folder / "exports.map"
        shown = "".join(f"{name};" for name in sorted(names)) or "unused;"
        exports.write_text(f"{library} {{ global: {shown} local: *; }};")
        linking = f"-Wl,-soname,{library},--version-script={exports}"
        _gcc("-shared", compiled, linking, "-o", folder / part / library)
    (folder / "cudnn" / "libcudnn.so").symlink_to(_CUDNN)


def _needed(providers: Path) -> dict[str, set[str]]:
    """The functions that the providers want of each library."""
    needed = {}
    for kind in ("cuda", "tensorrt"):
        provider = providers / f"libonnxruntime_providers_{kind}.so"
        tables = subprocess.check_output(["objdump", "-p", "-T", provider], text=True)
        for library in re.findall(r"NEEDED +(lib(?:cu|nv)\S+)", tables):
            needed.setdefault(library, set())
        for version, name in re.findall(r"\*UND\*\s+\w+\s+\(?(\S*?)\)?\s+(\w+)$", tables, re.M):
            owners = [owner for start, owner in _LIBRARY_OF.items() if re.match(start, name)]
            for library in [version] if version in needed else owners:
                needed[library].add(name)
    # The CUDA provider looks cuDNN's functions up by name, when it first needs them.
    content = (providers / "libonnxruntime_providers_cuda.so").read_bytes()
    needed[_CUDNN] |= {name.decode() for name in re.findall(rb"(cudnn[A-Z]\w+)\0", content)}
    return needed


def _form_of(name: str) -> str:
    """The macro of nvidia.c that defines this function."""
    if re.search("(Error|Status)(Name|String)$", name):
        return "DESCRIBES"
    if name.startswith(("__cudaRegister", "__cudaUnregister")):
        return "REGISTERS"
    return "CREATES" if "Create" in name or name == "cudaGraphInstantiate" else "SUCCEEDS"


def _gcc(*words: object) -> None:
    subprocess.run(["gcc", *map(str, words)], check=True)
