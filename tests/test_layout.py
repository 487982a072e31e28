"""The folders of src/ are layers: each includes only from itself and those before it in src/meson.build."""

import re
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"
LAYERS = re.findall(r"^subdir\('(\w+)'\)", (SOURCE / "meson.build").read_text(), re.MULTILINE)


def test_every_folder_is_a_layer():
    assert sorted(LAYERS) == sorted(path.name for path in SOURCE.iterdir() if path.is_dir())


def test_no_layer_includes_from_a_later_one():
    includes = [
        (path.relative_to(SOURCE), header)
        for path in SOURCE.rglob("*") if path.suffix in (".c", ".h", ".cpp")
        for header in re.findall(r'^\s*#\s*include\s*["<](.+/.+)[">]', path.read_text(), re.MULTILINE)
    ]
    assert includes
    assert [
        f"{path} includes {header}" for path, header in includes
        if header.split("/")[0] in ["..", *LAYERS[LAYERS.index(path.parts[0]) + 1:]]
    ] == []
