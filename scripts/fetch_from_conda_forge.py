"""Copies one folder out of one package of conda-forge. scripts/setup runs it, with py-rattler.

Usage: fetch_from_conda_forge.py PACKAGE SHA256 TARGET. The last part of TARGET names the folder in the package.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import rattler

# Headers are the same for every processor, and the one program that is fetched makes the wheel for x86-64.
PLATFORM = "linux-64"


async def fetch(package: str, sha256: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        work = Path(folder)
        gateway = rattler.Gateway(cache_dir=work / "index")
        (found,) = await gateway.query(["conda-forge"], [PLATFORM], [package], recursive=False)
        # The installer checks the file against its record.
        records = [record for record in found if record.sha256.hex() == sha256]
        if not records:
            sys.exit(f"conda-forge has no {package} with the expected checksum")
        await rattler.install(records, work / "package", cache_dir=work / "cache", show_progress=False)
        shutil.copytree(work / "package" / target.name, work / "copy")
        (work / "copy").rename(target)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], sys.argv[2], Path(sys.argv[3])))
