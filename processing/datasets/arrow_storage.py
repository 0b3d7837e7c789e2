"""Records of the `datasets` library: Parquet, `save_to_disk` folders and the Hub. No video or image is decoded."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from unittest.mock import patch

import datasets
import pyarrow as pa
import pyarrow.parquet
from huggingface_hub import snapshot_download

if TYPE_CHECKING:
    from .storage import DataChoice

_HELD_OUT = ("test", "validation", "valid", "val", "dev")
_SLICE_ROWS = 32  # as Python objects at a time; more would keep the garbage collector busy
_NOT_MEDIA = ["*.parquet", "*.arrow", "*.jsonl", "*.tar", "*.tar.*", "*.tgz", "*.zip"]


def load_dataset(name: str, config: str | None, split: str | None = None) -> datasets.Dataset | datasets.DatasetDict:
    """`datasets.load_dataset`, without the requests to other hosts that count its uses and fetch its statistics."""
    with patch.multiple(datasets.config, HF_UPDATE_DOWNLOAD_COUNTS=False, USE_PARQUET_EXPORT=False):
        return datasets.load_dataset(name, config, split=split)


def split_records(path: Path, choice: "DataChoice") -> tuple[Iterator[tuple[str, object]], Path]:
    """The records of one split, and the folder where their relative paths start."""
    name, folder = str(path) if path.exists() else path.as_posix(), path
    try:
        if (path / "state.json").exists() or (path / "dataset_dict.json").exists():
            loaded = datasets.load_from_disk(name)
        else:
            loaded = load_dataset(name, choice.config)
        if not path.exists() and not choice.root:  # rows may name files that lie beside them
            folder = Path(snapshot_download(name, repo_type="dataset", ignore_patterns=_NOT_MEDIA))
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        what = "cannot be read as a data set" if path.exists() else "is no file here, and no data set on the Hub"
        raise ValueError(f"{name} {what} ({str(error).splitlines()[0]}); check the name.") from error
    if isinstance(loaded, datasets.DatasetDict):
        split = _choose_split(list(loaded), choice, name)
        name, loaded = f"{name} ({split})", loaded[split]
    elif choice.split:
        raise ValueError(f"{name} has no splits; leave out that choice.")
    return dataset_records(loaded, name), folder


def dataset_records(dataset: datasets.Dataset, name: str) -> Iterator[tuple[str, object]]:
    return _records(dataset.with_format("arrow").iter(_batch_rows(dataset.data.schema)), dataset.features, name)


def parquet_records(path: Path) -> Iterator[tuple[str, object]]:
    try:
        file = pyarrow.parquet.ParquetFile(path)
        features = datasets.Features.from_arrow_schema(file.schema_arrow)
        yield from _records(file.iter_batches(_batch_rows(file.schema_arrow), use_threads=False), features, str(path))
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a whole Parquet file; copy it again.") from error


def _batch_rows(schema: pa.Schema) -> int:
    """Few, where each may hold a whole video."""
    return 32 if "binary" in str(schema.types) else 4096


def _choose_split(splits: list[str], choice: "DataChoice", name: str) -> str:
    usual = _HELD_OUT if choice.is_held_out else ("train",)
    wanted = [choice.split] if choice.split else [*usual, *(splits if len(splits) == 1 else ())]
    if chosen := next((split for split in wanted if split in splits), None):
        return chosen
    raise ValueError(f"{name} has no split {wanted[0]}; choose one of {', '.join(splits)} as the split.")


def _records(
    batches: Iterable[pa.Table | pa.RecordBatch], features: datasets.Features, name: str
) -> Iterator[tuple[str, object]]:
    """Videos and images come as `{bytes, path}`, and class labels by their names."""
    features = datasets.Features({key: _undecoded(feature) for key, feature in features.items()})
    labels = {key: feature.names for key, feature in features.items() if isinstance(feature, datasets.ClassLabel)}
    number = 0
    slices = (batch.slice(start, _SLICE_ROWS) for batch in batches for start in range(0, len(batch), _SLICE_ROWS))
    for rows in slices:
        columns = features.decode_batch(rows.to_pydict())
        for key, names in labels.items():
            columns[key] = [None if label is None or label < 0 else names[label] for label in columns[key]]
        for values in zip(*columns.values(), strict=True):
            number += 1
            yield f"{name}, row {number}", dict(zip(columns, values, strict=True))


def _undecoded(feature: object) -> object:
    if isinstance(feature, dict):
        return {key: _undecoded(inner) for key, inner in feature.items()}
    if isinstance(feature, datasets.List | datasets.LargeList):
        return replace(feature, feature=_undecoded(feature.feature))
    is_media = isinstance(feature, datasets.Video | datasets.Image | datasets.Audio)
    return replace(feature, decode=False) if is_media else feature  # type: ignore[type-var]
