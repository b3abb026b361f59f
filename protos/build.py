"""Compile the schemas into the descriptor set that ships in the package: `make protos`."""

import sys
from pathlib import Path

from grpc_tools import protoc

HERE = Path(__file__).parent
SHIPPED = HERE.parent / "analyzer" / "parsers" / "schemas.binpb"


def build(target: Path) -> None:
    sources = sorted(path.name for path in HERE.glob("*.proto"))
    if protoc.main(["protoc", f"-I{HERE}", "--include_imports", f"--descriptor_set_out={target}", *sources]):
        sys.exit("protoc failed")


if __name__ == "__main__":
    build(SHIPPED)
