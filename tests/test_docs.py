import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
IMPORTS = re.findall(r"^from (?:streamsed|offline)\S* import .+", PAGES, re.MULTILINE)
NAMES = re.findall(r"`((?:streamsed|offline)(?:\.[a-z_]+)+)\.(?!(?:py|toml|service)`)(\w+)`", PAGES)


@pytest.mark.parametrize(
    "line", sorted({*IMPORTS, *(f"from {module} import {name}" for module, name in NAMES)})
)
def test_every_import_that_the_docs_show_works(line):
    exec(line, {})


def test_the_docs_show_imports_of_both_packages():
    assert {line.split()[1].split(".")[0] for line in IMPORTS} == {"streamsed", "offline"}
