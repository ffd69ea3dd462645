"""The whole path with the real commands: python examples/demo.py FOLDER"""

import shlex
import subprocess
import sys
from pathlib import Path

from digits import DIRTY_FROM, write_job


def run(command: str, folder: Path, status: int = 0) -> None:
    print(f"\n$ demur {command}", flush=True)
    done = subprocess.run([sys.executable, "-m", "demur", *shlex.split(command)], cwd=folder)
    if done.returncode != status:
        raise SystemExit(f"demur exited with {done.returncode}, not {status}.")


def main(folder: Path) -> None:
    print("A network learns MNIST's digits, and then meets other handwriting ...", flush=True)
    write_job(folder)
    run("calibrate digits.pt2 labelled --finetune -o cal", folder)
    run("export cal -o guard.onnx", folder)
    run("run guard.onnx new", folder)
    print(f"\nNow a stream, in which the lens gets dirty at frame {DIRTY_FROM}.")
    run("monitor guard.onnx camera.mkv", folder, status=1)
    print(f"\nOpen {folder / 'cal' / 'report.html'} for the report.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
