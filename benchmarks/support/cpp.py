"""The C++ headers in a process of their own, so that their calls interleave with Python's."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime

_HEADERS = Path(__file__).parents[2] / "runtime" / "cpp" / "include"
_PROGRAM = """
#include <demur/guard.hpp>
#include <iostream>
int main(int, char** argv) {
  demur::Options options;
  options.threads = 1;
  const demur::Guard guard(argv[1], options);
  const std::string bytes = demur::detail::read_file(argv[2]);
  const demur::Frame frame{reinterpret_cast<const std::uint8_t*>(bytes.data()),
                           std::stoi(argv[3]), std::stoi(argv[4]), demur::Order::BGR};
  for (std::string line; std::getline(std::cin, line);)
    std::cout << guard.predict(frame).index << std::endl;
}
"""


@contextlib.contextmanager
def cpp_guard(prefix: Path, guard: Path, frame: np.ndarray) -> Iterator[Callable[[], object]]:
    with tempfile.TemporaryDirectory() as folder:
        source, program, pixels = (Path(folder, name) for name in ("main.cpp", "main", "frame"))
        source.write_text(_PROGRAM)
        pixels.write_bytes(frame.tobytes())
        headers = prefix.resolve() / "include"
        searched = [_HEADERS, headers, *(f.parent for f in headers.rglob("onnxruntime_cxx_api.h"))]
        flags = ["-std=c++17", "-O3", "-march=native", *(f"-I{path}" for path in searched)]
        # The build that Python's side of the comparison uses; others differ in speed.
        wheel = Path(onnxruntime.__file__).with_name("capi")
        library = Path(folder, "libonnxruntime.so.1")
        library.symlink_to(next(wheel.glob("libonnxruntime.so.*")))
        linking = [str(library), f"-Wl,-rpath,{folder}"]
        subprocess.run(["c++", *flags, source, "-o", program, *linking], check=True)
        command = [*map(str, (program, guard, pixels, *frame.shape[1::-1]))]
        with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def judge() -> int:
                assert process.stdin and process.stdout
                process.stdin.write(b"\n")
                return int(process.stdout.read(64))

            yield judge
