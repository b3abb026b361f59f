"""From whatever the caller has to a `Sharding`."""

from typing import Any

from analyzer.model.errors import LimitError, UsageError
from analyzer.model.limits import MAX_NESTING
from analyzer.sharding.forms import Form, Sharding
from analyzer.sharding.text import parse_sharding

_FORM_OF_TYPE: dict[int, Form] = dict(
    enumerate(("replicated", "maximal", "tuple", "tiled", "manual", "unknown", "unreduced"))
)
_NAMED_SHARDING_FIELD = 14


def as_sharding(sharding: object) -> Sharding:
    """Read our own type, HLO text, an OpSharding message of any library, or jaxlib's HloSharding."""
    if isinstance(sharding, Sharding):
        return sharding
    if isinstance(sharding, str):
        return parse_sharding(sharding)
    message = sharding.to_proto() if hasattr(sharding, "to_proto") else sharding
    if not hasattr(message, "tuple_shardings"):
        raise UsageError(f"a sharding must be HLO text or an OpSharding message, not {type(sharding).__name__}")
    return _from_message(message, depth=0)


def _from_message(message: Any, depth: int) -> Sharding:
    if depth > MAX_NESTING:
        raise LimitError(f"a tuple sharding nests deeper than the limit of {MAX_NESTING}")
    form = _form(message.type)
    if form == "tuple":
        return Sharding(form, elements=tuple(_from_message(child, depth + 1) for child in message.tuple_shardings))
    # A named sharding leaves `type` at its default, so it would pass for replicated.
    if not message.tile_assignment_dimensions and (mesh_spec := _named_sharding(message)) is not None:
        return Sharding("named", mesh_spec=mesh_spec)
    if form == "maximal":
        return Sharding(form, devices=tuple(message.tile_assignment_devices))
    if form != "tiled":
        return Sharding(form)
    subgroups = tuple(_form(number) for number in message.last_tile_dims)
    if message.replicate_on_last_tile_dim:
        if subgroups:
            raise UsageError("a sharding sets both replicate_on_last_tile_dim and last_tile_dims")
        subgroups = ("replicated",)
    return Sharding(
        form,
        tuple(message.tile_assignment_dimensions),
        subgroups,
        tuple(message.tile_assignment_devices),
        tuple(getattr(message, "iota_reshape_dims", ())),  # Older messages have no iota form.
        tuple(getattr(message, "iota_transpose_perm", ())),
    )


def _form(type_number: Any) -> Form:
    if (number := int(type_number)) not in _FORM_OF_TYPE:
        raise UsageError(f"a sharding has the type {number}, which this version does not know")
    return _FORM_OF_TYPE[number]


def _named_sharding(message: Any) -> bytes | None:
    """Looks in the serialized message, because jaxlib and older schemas have no attribute for this field."""
    data: bytes = message.SerializeToString() if hasattr(message, "SerializeToString") else b""
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        field, wire_type = divmod(tag, 8)
        if wire_type == 0:
            _, position = _varint(data, position)
        elif wire_type == 2:
            length, position = _varint(data, position)
            if field == _NAMED_SHARDING_FIELD:
                return data[position : position + length]
            position += length
        else:
            position += {1: 8, 5: 4}.get(wire_type, 0)
    return None


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise UsageError("a sharding message is not whole")
