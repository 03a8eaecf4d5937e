"""Builds the extension with CMake and ninja. It needs a C++17 compiler, and never PyTorch."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
# With no list given and no GPU in sight: Turing to Hopper, and PTX for whatever is newer.
DEFAULT_ARCHITECTURES = "7.5;8.0;8.6;9.0+PTX"


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    return shutil.which("nvcc", path=os.path.join(home, "bin") if home else None)


def visible_architectures() -> str:
    if shutil.which("nvidia-smi") is None:
        return ""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return ";".join(re.findall(r"^\d+\.\d$", answer.stdout, re.MULTILINE))


def cuda_architectures() -> str:
    """TORCH_CUDA_ARCH_LIST's spelling, turned into CMake's."""
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST") or visible_architectures()
    names = set()
    for entry in (wanted or DEFAULT_ARCHITECTURES).replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if match is None:
            raise ValueError(f"TORCH_CUDA_ARCH_LIST takes entries like 8.6 or 9.0+PTX, got {entry}")
        names.add(match[1] + match[2] + ("" if match[3] else "-real"))
    return ";".join(sorted(names))


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        nvcc = find_nvcc()
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(extension.name))
            .resolve()
            .parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        if nvcc is not None:
            options["CMAKE_CUDA_COMPILER"] = nvcc
            options["CMAKE_CUDA_ARCHITECTURES"] = cuda_architectures()
        # --fresh: a cache from an earlier build would name that build's tools and its nvcc.
        configure = ["cmake", "--fresh", "-G", "Ninja", "-S", ROOT / "csrc", "-B", self.build_temp]
        subprocess.run(
            [*map(str, configure), *(f"-D{k}={v}" for k, v in options.items())], check=True
        )
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


setup(
    packages=find_packages(include=["sild_kernels*"]) + find_packages("python"),
    package_dir={"sild": "python/sild"},
    package_data={"": ["py.typed"]},
    ext_modules=[Extension("_sild_kernels", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
