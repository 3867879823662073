"""Give all the packages one version, and build and check their wheels and sdists."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from email import message_from_bytes
from pathlib import Path

from build import ProjectBuilder
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = sorted(path.parent for path in ROOT.glob("shinobi-*/pyproject.toml"))
CORE = ROOT / "shinobi-core/src/shinobi/__init__.py"
VERSION = r'(?m)^((?:__version__|version) = "|.*"shinobi-core(?:\[\w+\])?==)([^"]+)'
FIELDS = (
    "Summary",
    "Author",
    "License-Expression",
    "License-File",
    "Requires-Python",
    "Classifier",
)


def set_version(version: str) -> None:
    """In each package, and in each plugin's requirement of the core."""
    for path in (CORE, *(package / "pyproject.toml" for package in PACKAGES)):
        path.write_text(re.sub(VERSION, rf"\g<1>{version}", path.read_text()))


def stage_suite(directory: Path, version: str) -> Path:
    """The root package, needing released packages where the checkout's names its directories."""
    directory.mkdir()
    for name in ("README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    project = (ROOT / "pyproject.toml").read_text().partition("\n[dependency-groups]")[0]
    project = re.sub(r"(?m)^#.*\n", "", re.sub(r' @ \{root:uri\}[^"]*', f"=={version}", project))
    project = project.replace('dynamic = ["version"]', f'version = "{version}"')
    wheel = "\n[tool.hatch.build.targets.wheel]\nbypass-selection = true\n"
    (directory / "pyproject.toml").write_text(project + wheel)
    return directory


def build(source: Path, scratch: Path, out: Path) -> Path:
    """The wheel is made from the sdist, which shows that the sdist is whole."""
    sdist = Path(ProjectBuilder(source).build("sdist", out))
    subprocess.run(["tar", "-xf", sdist, "-C", scratch], check=True)
    return Path(ProjectBuilder(scratch / sdist.name.removesuffix(".tar.gz")).build("wheel", out))


def faults(wheel: Path, version: str) -> list[str]:
    """What keeps a wheel from being released."""
    with zipfile.ZipFile(wheel) as archive:
        files = {Path(name).name: name for name in archive.namelist()}
        metadata = message_from_bytes(archive.read(files["METADATA"]))
        licence = archive.read(files["LICENSE"]) if "LICENSE" in files else None
    found = [f"has no {field}" for field in FIELDS if field not in metadata]
    if licence != (ROOT / "LICENSE").read_bytes():
        found.append("lacks the licence")
    if metadata["Version"] != version:
        found.append(f"is not at version {version}")
    for needed in metadata.get_all("Requires-Dist", []):
        if needed.startswith("shinobi") and not re.search(rf"=={re.escape(version)}($|;)", needed):
            found.append(f"needs {needed}, which is not in step")
    return [f"{wheel.name} {fault}" for fault in found]


def main() -> None:
    """Exit with a message if anything is not fit for release."""
    parser = argparse.ArgumentParser("scripts/release", description=__doc__)
    parser.add_argument("version", nargs="?", type=Version, help="default: the present one")
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="default: dist")
    options = parser.parse_args()
    version = str(options.version or re.findall(VERSION, CORE.read_text())[0][1])
    if f"## {version}" not in (ROOT / "CHANGELOG.md").read_text().splitlines():
        sys.exit(f"CHANGELOG.md has no section '## {version}'; write that first")
    if options.version:
        set_version(version)
    with tempfile.TemporaryDirectory() as temporary:
        scratch, built = Path(temporary), Path(temporary, "built")
        sources = [*PACKAGES, stage_suite(scratch / "suite", version)]
        wheels = [build(source, scratch, built) for source in sources]
        if found := [fault for wheel in wheels for fault in faults(wheel, version)]:
            sys.exit("\n".join(found))
        twine = [sys.executable, "-m", "twine", "check", "--strict", *sorted(built.iterdir())]
        if (checked := subprocess.run(twine, capture_output=True, text=True)).returncode:
            sys.exit(checked.stdout + checked.stderr)
        for pattern in ("shinobi_*.whl", "shinobi_*.tar.gz"):
            for earlier in options.out.glob(pattern):
                earlier.unlink()
        shutil.copytree(built, options.out, dirs_exist_ok=True)
    print(f"{options.out} has the wheels and sdists of {len(wheels)} packages, at {version}")


if __name__ == "__main__":
    main()
