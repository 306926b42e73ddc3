"""Export one of MetaDrive's maps for the driving simulator, or write the shipped ones again."""

import argparse

from parenv.console import plain_errors
from parenv.envs.drive.export import export_map
from parenv.envs.drive.map_files import FOLDER, PROCEDURAL, PROCEDURAL_SEEDS, SHIPPED
from parenv.tools.target import keywords


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser("python -m parenv.envs.drive", description=__doc__)
    parser.add_argument("map", help="a map's name, a number of random blocks, or their letters; or 'shipped'")
    parser.add_argument("file", nargs="?", help="the file to write")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="such as exit_length=70, seed=3 or beams=100")
    args = parser.parse_args()
    if (args.map == "shipped") != (args.file is None):
        parser.error("give a map and a file, or 'shipped' alone")
    if args.file is None:
        for name in SHIPPED:
            print("Wrote", export_map(name, FOLDER / f"{name}.npz", overwrite=True))
        for seed in PROCEDURAL_SEEDS:
            print("Wrote", export_map(PROCEDURAL, FOLDER / PROCEDURAL / f"{seed}.npz", seed=seed, overwrite=True))
    else:
        map = int(args.map) if args.map.isdigit() else args.map
        print("Wrote", export_map(map, args.file, **keywords(args.settings)))


if __name__ == "__main__":
    with plain_errors():
        main()
