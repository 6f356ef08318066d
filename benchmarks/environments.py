"""Each peer is installed from PyPI into a virtual environment of its own, once."""

import compileall
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = {
    "lm-deluge": ["lm-deluge==0.0.168", "uvloop"],
    "openai": ["openai[aiohttp]==3.77.0", "uvloop"],
    "curator": ["bespokelabs-curator==0.1.31"],
    "ondine": ["ondine[performance]==2.1.1"],
    "bargain": ["bargain==0.1.3", "huggingface-hub", "onnxruntime", "scikit-learn", "tokenizers<0.23"],
}
OLDER_PYTHONS = {"curator": "3.11", "ondine": "3.11"}  # they have no working build for ours


def python_of(environment: str | None) -> Path:
    if environment is None:
        # As an install would, and as the peers' are. A checkout may have no bytecode.
        compileall.compile_dir(Path(__file__).parents[1] / "perf_dagster", quiet=1)
        return Path(sys.executable)
    folder = Path(__file__).parent / f".venv-{environment}"
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    wanted = REQUIREMENTS[environment]
    if not stamp.exists() or stamp.read_text().split() != wanted:
        print(f"Installing {' '.join(wanted)}", file=sys.stderr)
        uv, base = [sys.executable, "-m", "uv", "--quiet"], OLDER_PYTHONS.get(environment, sys.executable)
        subprocess.run([*uv, "venv", "--clear", "--no-project", "--python", base, folder], check=True)
        # Without bytecode, a peer's first timed run would pay for compiling it.
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, *wanted], check=True)
        stamp.write_text("\n".join(wanted))
    return python
