"""The names that people give to the parts of their own split."""

from offline.data.dataset import Subset

SUBSETS: dict[str, Subset] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "validation"),
    **dict.fromkeys(("eval", "evaluation", "test", "testing"), "test"),
}


def subset_of_path(name: str) -> Subset | None:
    """From the first of a recording's folders that has such a name."""
    folders = name.lower().split("/")[:-1]
    return next((SUBSETS[folder] for folder in folders if folder in SUBSETS), None)
