#!/usr/bin/env python3
"""Builds the release, and packs it as a tarball and as a pip wheel.

Both hold the same programs, linked for glibc 2.28 by the toolchain that scripts/old-toolchain
or scripts/aarch64-cargo installs, and the wheel also the Python package. The same binaries and
SOURCE_DATE_EPOCH give the same bytes.

The tools that pack the wheel are installed from PyPI into target/wheel-tools on the first run.
"""

import argparse
import gzip
import io
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NAME = "leakshim"
SUMMARY = "A leak checker for programs that use CPU and GPU memory"
LICENCES = f"share/doc/{NAME}/licenses/"
COMPLETIONS = {
    "bash": "share/bash-completion/completions/report-cli",
    "zsh": "share/zsh/site-functions/_report-cli",
    "fish": "share/fish/vendor_completions.d/report-cli.fish",
}
# What a manylinux wheel may expect of the system, of all that Rust programs link to.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|util|gcc_s)\.so\.\d|ld-linux.*")
# The minor version of the glibc that scripts/old-toolchain links against.
OLDEST_GLIBC = 28
# The newest symbol versions of libgcc_s that manylinux_2_28 allows are those of GCC 7.
NEWEST_LIBGCC = 7
# PyPA's tools. They are pinned, so that the same binaries give the same wheel.
WHEEL_TOOLS = ["packaging==26.4", "wheel==0.48.0"]
# 1980, before which a zip file knows no dates.
EPOCH = max(int(os.environ.get("SOURCE_DATE_EPOCH", "0")), 315532800)


@dataclass(frozen=True)
class File:
    data: bytes
    mode: int = 0o644


def output(*command: str | Path) -> bytes:
    environment = os.environ | {"LC_ALL": "C", "SOURCE_DATE_EPOCH": str(EPOCH)}
    return subprocess.check_output(command, cwd=ROOT, env=environment)


def third_party_licences(metadata: dict[str, Any]) -> bytes:
    """The notices of the crates that are linked into the binaries, each text once."""
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}
    linked, pending = set(), list(metadata["workspace_members"])
    while pending:
        if (crate := pending.pop()) not in linked:
            linked.add(crate)
            for edge in nodes[crate]["deps"]:
                if any(kind["kind"] is None for kind in edge["dep_kinds"]):
                    pending.append(edge["pkg"])
    crates = []
    users: dict[str, list[str]] = {}
    for package in metadata["packages"]:
        if package["id"] in linked and package["source"]:
            crates.append(f"{package['name']} {package['version']}: {package['license']}")
            for path in sorted(Path(package["manifest_path"]).parent.iterdir()):
                if path.is_file() and re.match("(UN)?LICEN[CS]E|COPY|NOTICE", path.name.upper()):
                    text = path.read_text(encoding="utf-8", errors="replace").strip()
                    users.setdefault(text, []).append(package["name"])
    heading = "Built with Rust's standard library (MIT OR Apache-2.0) and these crates:"
    texts = [f"==== {', '.join(names)}\n\n{text}" for text, names in users.items()]
    return "\n\n".join([heading, "\n".join(crates), *texts]).encode() + b"\n"


def tree(folder: Path, place: str) -> dict[str, File]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {f"{place}/{path.relative_to(folder)}": File(path.read_bytes()) for path in paths}


def generated(cli: Path, processor: str) -> dict[str, File]:
    """The files that report-cli writes. Its library is among them, so the two cannot differ."""
    script = ['"$0" manual share/man/man1', '"$0" library --install lib']
    for shell, place in COMPLETIONS.items():
        script += [f"mkdir -p {Path(place).parent}", f'"$0" completions {shell} >{place}']
    machine = [] if processor == platform.machine() else [f"{ROOT}/scripts/aarch64-machine", "4k"]
    dated = ["env", "LC_ALL=C", f"SOURCE_DATE_EPOCH={EPOCH}"]
    with tempfile.TemporaryDirectory() as scratch:
        output("env", "-C", scratch, *machine, *dated, "sh", "-ec", "\n".join(script), cli)
        library = File(Path(scratch, "lib/libleakshim.so").read_bytes(), 0o755)
        return tree(Path(scratch, "share"), "share") | {"lib/libleakshim.so": library}


def contents(release: Path, processor: str, metadata: dict[str, Any]) -> dict[str, File]:
    """Every file, by its path under the installation's prefix."""
    cli = release / "report-cli"
    files = generated(cli, processor)
    files["bin/report-cli"] = File(cli.read_bytes(), 0o755)
    files["bin/leak-gate.sh"] = File((ROOT / "scripts/leak-gate.sh").read_bytes(), 0o755)
    files |= tree(ROOT / "shim/include", "include")
    files |= tree(ROOT / "docs", f"share/doc/{NAME}/docs")
    for path in ROOT.glob("README*"):
        files[f"share/doc/{NAME}/{path.name}"] = File(path.read_bytes())
    for path in ROOT.glob("LICENSE-*"):
        files[LICENCES + path.name] = File(path.read_bytes())
    files[LICENCES + "THIRD-PARTY"] = File(third_party_licences(metadata))
    return dict(sorted(files.items()))


def needed_glibc(name: str, file: File) -> int:
    """The minor version of the oldest glibc that the binary loads on, if it is fit for a wheel."""
    with tempfile.NamedTemporaryFile() as binary:
        Path(binary.name).write_bytes(file.data)
        text = output("readelf", "--wide", "--dynamic", "--version-info", binary.name).decode()
    for library in re.findall(r"\(NEEDED\).*\[(.*)\]", text):
        if not SYSTEM_LIBRARIES.fullmatch(library):
            raise SystemExit(f"{name} needs {library}, which a wheel may not")
    for folders in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", text):
        raise SystemExit(f"{name} looks for libraries in {folders}, which users do not have")
    minors = [17]
    for version in re.findall(r"Name: ((?:GLIBC|GCC)_\S+)", text):
        if glibc := re.match(r"GLIBC_2\.(\d+)", version):
            minors.append(int(glibc[1]))
        elif version == "GLIBC_ABI_DT_RELR":
            minors.append(36)
        elif not (gcc := re.match(r"GCC_(\d+)", version)) or int(gcc[1]) > NEWEST_LIBGCC:
            raise SystemExit(f"{name} needs the symbol version {version}, which a wheel may not")
    return max(minors)


def platform_tag(files: dict[str, File], processor: str, for_host: bool) -> str:
    """The manylinux to promise. Only a build for the host may need more than the oldest glibc."""
    minors = [OLDEST_GLIBC]
    for name in ["bin/report-cli", "lib/libleakshim.so"]:
        minors.append(needed_glibc(name, files[name]))
        if minors[-1] > OLDEST_GLIBC and not for_host:
            raise SystemExit(
                f"{name} needs glibc 2.{minors[-1]}, and must load on 2.{OLDEST_GLIBC}"
            )
    return f"manylinux_2_{max(minors)}_{processor}"


def build(target: Path, processor: str, for_host: bool) -> Path:
    """Gives the folder of the binaries."""
    command: list[str | Path] = ["cargo", "build", "--release", "--locked", "--package=report-cli"]
    if processor != platform.machine():
        output(ROOT / "scripts/aarch64-cargo", *command[1:])
        return target / "aarch64/aarch64-unknown-linux-gnu/release"
    if not for_host:
        try:
            toolchain = os.fsdecode(output(ROOT / "scripts/old-toolchain")).removesuffix("\n")
        except subprocess.CalledProcessError:
            raise SystemExit("--host-glibc builds for this machine's glibc instead") from None
        # Unlike RUSTFLAGS, this reaches the build of the library that report-cli carries.
        linker = f"CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER={toolchain}/link"
        target /= "manylinux"
        command = ["env", linker, *command, "--target-dir", target]
    output(*command)
    return target / "release"


def tarball(files: dict[str, File], version: str, processor: str) -> tuple[str, bytes]:
    top = f"{NAME}-{version}-{processor}-linux"
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, file in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size, entry.mode, entry.mtime = len(file.data), file.mode, EPOCH
            archive.addfile(entry, io.BytesIO(file.data))
        # Outside bin/, so that it hides the real Valgrind only from those who ask for that.
        link = tarfile.TarInfo(f"{top}/libexec/{NAME}/valgrind")
        link.type, link.linkname, link.mtime = tarfile.SYMTYPE, "../../bin/report-cli", EPOCH
        archive.addfile(link)
    return f"{top}.tar.gz", gzip.compress(packed.getvalue(), mtime=EPOCH)


def install_wheel_tools(venv: Path) -> Path:
    """Installs WHEEL_TOOLS into `venv`, makes them importable here, and gives its Python."""
    python = venv / "bin/python"
    try:
        if not (venv / "bin/pip").exists():
            subprocess.check_call([sys.executable, "-m", "venv", venv])
        output(python, "-m", "pip", "install", "--disable-pip-version-check", *WHEEL_TOOLS)
    except subprocess.CalledProcessError:
        raise SystemExit("the wheel needs Python's venv and pip; --only tarball does not") from None
    sys.path.insert(0, sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
    return python


def wheel(
    files: dict[str, File], version: str, licence: str, system: str, python: Path
) -> tuple[str, bytes]:
    """Lays the files out as an unpacked wheel. `wheel pack` adds the RECORD and names the file."""
    from packaging.metadata import Metadata, RFC822Message

    stem = f"{NAME}-{version}"
    members, licences = {}, []
    for name, file in files.items():
        if name.startswith("bin/"):
            members[f"{stem}.data/scripts/{name.removeprefix('bin/')}"] = file
        elif name.startswith(LICENCES):
            licences.append(name.removeprefix(LICENCES))
            members[f"{stem}.dist-info/licenses/{licences[-1]}"] = file
        else:
            members[f"{stem}.data/data/{name}"] = file
    package = tree(ROOT / "python" / NAME, NAME)
    members |= {name: file for name, file in package.items() if "__pycache__" not in name}
    plugin = f"[pytest11]\n{NAME} = {NAME}.pytest_plugin\n"
    members[f"{stem}.dist-info/entry_points.txt"] = File(plugin.encode())
    metadata = Metadata.from_raw(
        {
            "metadata_version": "2.4",
            "name": NAME,
            "version": version,
            "summary": SUMMARY,
            "license_expression": licence,
            "license_files": licences,
            "description_content_type": "text/markdown",
            "description": files[f"share/doc/{NAME}/README.md"].data.decode(),
        }
    )
    members[f"{stem}.dist-info/METADATA"] = File(metadata.as_rfc822().as_string().encode())
    about = RFC822Message()
    about["Wheel-Version"] = "1.0"
    about["Generator"] = f"{NAME} ({version})"
    about["Root-Is-Purelib"] = "false"
    about["Tag"] = f"py3-none-{system}"
    members[f"{stem}.dist-info/WHEEL"] = File(about.as_bytes())

    with tempfile.TemporaryDirectory() as scratch:
        unpacked = Path(scratch, stem)
        for name, file in members.items():
            path = unpacked / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
            path.chmod(file.mode)
        output(python, "-m", "wheel", "pack", "--dest-dir", scratch, unpacked)
        [packed] = Path(scratch).glob("*.whl")
        return packed.name, packed.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["tarball", "wheel"], help="build just this one")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: target/dist")
    parser.add_argument(
        "--host-glibc",
        action="store_true",
        help="link against this machine's glibc, which needs no micromamba",
    )
    parser.add_argument(
        "--processor",
        choices=["x86_64", "aarch64"],
        default=platform.machine(),
        help="default: this machine's. An x86-64 machine with Debian can also build for aarch64",
    )
    arguments = parser.parse_args()
    processor = arguments.processor
    if platform.machine() != "x86_64" and (
        processor != platform.machine() or not arguments.host_glibc
    ):
        parser.error("this machine can build only for its own processor, with --host-glibc")
    if processor != platform.machine() and arguments.host_glibc:
        parser.error("--host-glibc builds only for this machine's processor")

    triple = f"{processor}-unknown-linux-gnu"
    query = ["cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={triple}"]
    metadata = json.loads(output(*query))
    package = next(package for package in metadata["packages"] if package["name"] == "report-cli")
    target = Path(metadata["target_directory"])
    # Before the build, so that a missing pip shows at once.
    python = None if arguments.only == "tarball" else install_wheel_tools(target / "wheel-tools")
    files = contents(build(target, processor, arguments.host_glibc), processor, metadata)
    system = platform_tag(files, processor, arguments.host_glibc)

    archives = []
    if arguments.only != "wheel":
        archives.append(tarball(files, package["version"], processor))
    if python:
        archives.append(wheel(files, package["version"], package["license"], system, python))
    folder = arguments.out or target / "dist"
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in archives:
        (folder / name).write_bytes(data)
        print(folder / name)


if __name__ == "__main__":
    main()
