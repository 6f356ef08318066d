"""Each peer is installed from PyPI into a virtual environment of its own, once."""

import compileall
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

REQUIREMENTS = {
    "lm-deluge": ["lm-deluge==0.0.168", "uvloop"],
    "openai": ["openai[aiohttp]==3.77.0", "uvloop"],
    "curator": ["bespokelabs-curator==0.1.31"],
    "ondine": ["ondine[performance]==2.1.1"],
    "bargain": ["bargain==0.1.3", "huggingface-hub", "onnxruntime", "scikit-learn", "tokenizers<0.23"],
}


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
        has_uv = find_spec("uv") is not None
        venv.create(folder, symlinks=True, with_pip=not has_uv)
        # pip compiles by default. Without that, a peer's first timed run would pay for it.
        uv = [sys.executable, "-m", "uv", "pip", "install", "--compile-bytecode", "--python", str(python)]
        install = uv if has_uv else [str(python), "-m", "pip", "install"]
        subprocess.run([*install, "--quiet", *wanted], check=True)
        stamp.write_text("\n".join(wanted))
    return python
