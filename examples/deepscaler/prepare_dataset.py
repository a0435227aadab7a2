"""Write DeepScaleR's training set and its five benchmarks, by default where the deepscaler recipes look for them."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from nanoverl.cli import exit_code
from nanoverl.data.cache import refresh_preset
from nanoverl.data.presets import DEEPSCALER_FILES
from nanoverl.data.summary import summary
from nanoverl.errors import InputError, RunError


def main(local_dir: Path | None, hdfs_dir: str | None) -> None:
    on_hdfs = hdfs_dir is not None and hdfs_dir.startswith("hdfs://")
    if on_hdfs and not shutil.which("hdfs"):
        raise InputError(f"--hdfs_dir {hdfs_dir} needs the `hdfs` command. Put it on PATH, or leave the flag out.")
    files: list[Path] = []
    for preset in DEEPSCALER_FILES:
        prepared = refresh_preset(preset, local_dir)
        print(summary(prepared), end="\n\n")
        files += prepared.files
    if on_hdfs:
        for arguments in (["-mkdir", "-p"], ["-put", "-f", *files]):
            if subprocess.run(["hdfs", "dfs", *arguments, hdfs_dir]).returncode:
                raise RunError(f"Copying to {hdfs_dir} failed. The files are whole in {files[0].parent}.")
    elif hdfs_dir and (mounted := Path(hdfs_dir).expanduser()).resolve() != files[0].parent.resolve():
        mounted.mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copy(file, mounted)
    if local_dir:
        print(f"To train on these files, pass data.train_files={files[0].absolute()} and data.val_files likewise.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--local_dir", "--local-dir", type=Path, help="default: deepscaler/ in $NANOVERL_DATA or ~/.cache/nanoverl/data"
    )
    parser.add_argument(
        "--hdfs_dir", "--hdfs-dir", help="also copy the files here: an hdfs:// address or a mounted folder"
    )
    args = parser.parse_args()
    sys.exit(exit_code(lambda: main(args.local_dir, args.hdfs_dir)))
