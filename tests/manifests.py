"""Manifests and folders, for the tests."""

HEAD = "version = 1\n"


def entry(*lines):
    return "\n".join(["[[kernels]]", 'family = "embedding_bag"', *lines, ""])


def snapshot(folder):
    """Every file's bytes, by its path from `folder`."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
