"""Compiles the `cpu` back end for a wheel or an editable install. Where that fails, the package goes without it."""

import runpy
import sysconfig
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = runpy.run_path(str(Path(self.root, "longconvert", "backends", "cpu", "build.py")))["build"]
        try:
            libraries = build()
        except (OSError, CalledProcessError) as error:
            self.app.display_warning(f"The cpu back end was not compiled, so attention will run on SDPA: {error}")
            return
        if libraries:
            build_data["artifacts"] += [library.relative_to(self.root).as_posix() for library in libraries]
            build_data["pure_python"] = False
            build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
