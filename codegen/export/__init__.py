"""`kernstamp export`: a pack and the runtime that it needs, as a tree that make builds alone."""

from collections.abc import Mapping
from pathlib import Path

from ..digest import source_digest
from ..model import ROOT, Pack
from ..render import environment
from . import recipe, record
from .tree import Tree


def write(pack: Pack, folders: Mapping[str, Path], out: Path) -> record.Changes:
    """Brings `out` up to date. `folders` has the folders of users' families."""
    tree = Tree(pack, folders)
    build = recipe.describe(pack, tree.sources)
    makefile = environment(pack, {}).get_template("pack/export/Makefile.j2")
    files = {
        **tree.files,
        "LICENSE": (ROOT / "LICENSE").read_bytes(),
        "Makefile": makefile.render(build=build, digest=source_digest()).encode(),
        "sources.json": build.as_json().encode(),
    }
    # Make would replace the first three, and read the others in place of our Makefile.
    taken = [f"lib{pack.name}.{suffix}" for suffix in ("a", "link", "objects")]
    return record.update(out, files, [*taken, "GNUmakefile", "makefile"])
