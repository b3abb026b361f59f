from google.protobuf.descriptor_pb2 import FileDescriptorSet

from protos.build import SHIPPED, build


def test_the_shipped_descriptor_set_is_not_stale(tmp_path):
    build(tmp_path / "fresh")
    fresh, shipped = (FileDescriptorSet.FromString(file.read_bytes()) for file in (tmp_path / "fresh", SHIPPED))
    assert fresh == shipped, "run `make protos`"
