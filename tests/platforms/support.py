"""Start programs in the environments that .ci/platforms installs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PLATFORMS = Path(os.environ.get("DEMUR_TEST_PLATFORMS", ""))
needs_platforms = pytest.mark.skipif(
    not PLATFORMS.name, reason="set DEMUR_TEST_PLATFORMS (.ci/run)"
)
without_a_gpu = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs no GPU")


def build_with_cmake(source, build, *prefixes):
    libraries = PLATFORMS / "cpp" / "lib"
    options = [
        f"-DCMAKE_PREFIX_PATH={';'.join(map(str, [*prefixes, PLATFORMS / 'cpp']))}",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
        # conda-forge's library needs its own libstdc++, which may be newer than the system's.
        f"-DCMAKE_EXE_LINKER_FLAGS=-L{libraries} -Wl,-rpath,{libraries}",
    ]
    subprocess.run(["cmake", "-S", CHECKOUT / source, "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build], check=True)


def start(*command, stdin=b"", folder=PLATFORMS, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {key: str(value) for key, value in variables.items()}
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=folder, env=environment)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def demur_in(platform, *words, **variables):
    return start(PLATFORMS / platform / "bin" / "demur", *words, **variables)


def assert_same_verdicts(lines, guard, frames, within=0.01, share=0):
    found, expected = [json.loads(line) for line in lines.splitlines()], guard.predict_batch(frames)
    assert [(r["index"], r["rejected"]) for r in found] == [(v.index, v.rejected) for v in expected]
    assert [r["score"] for r in found] == pytest.approx([v.score for v in expected], share, within)
    return found
