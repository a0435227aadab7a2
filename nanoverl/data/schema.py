"""The Arrow schemas of prepared files: one for problems and one for conversations, so that files concatenate."""

from pathlib import Path

import pyarrow as pa

from nanoverl.formats import DATA_FORMAT, refuse_newer

_FORMAT_KEY = b"nanoverl.format"

SCHEMA = pa.schema(
    {
        "data_source": pa.string(),
        "prompt": pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        "ability": pa.string(),
        "reward_model": pa.struct({"style": pa.string(), "ground_truth": pa.string()}),
        "extra_info": pa.struct({"index": pa.int64(), "columns": pa.string()}),
    },
    metadata={_FORMAT_KEY: str(DATA_FORMAT)},
)
IMAGES = pa.field("images", pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()})))
CONVERSATION_SCHEMA = pa.schema(
    [SCHEMA.field("data_source"), SCHEMA.field("prompt").with_name("messages"), IMAGES, SCHEMA.field("extra_info")],
    metadata=SCHEMA.metadata,
)


def check_format(schema: pa.Schema, path: Path) -> None:
    refuse_newer(path, int((schema.metadata or {}).get(_FORMAT_KEY, DATA_FORMAT)), DATA_FORMAT)
