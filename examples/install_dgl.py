"""Install DGL 2.1.0, for the CPU, into the current environment: python examples/install_dgl.py

DGL's last release on PyPI has wheels up to Python 3.12, but its library does not depend on the
Python version. Two subpackages need an old torch or torchdata, so they are replaced by stubs.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

STUBS = {
    "graphbolt": "",
    "distributed": "class DistGraph: ...\nclass DistTensor: ...\nclass DistDataLoader: ...\n",
}

site_packages = Path(sysconfig.get_path("platlib"))
options = ["--no-deps", "--upgrade", "--python-version=3.12", "--only-binary=:all:"]
subprocess.run(
    [sys.executable, "-m", "pip", "install", *options, "--target", site_packages, "dgl==2.1.0"],
    check=True,
)
for name, code in STUBS.items():
    (site_packages / "dgl" / name / "__init__.py").write_text(code)
