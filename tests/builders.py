"""Small handmade profiles, for situations that cannot be recorded on a CPU."""

import math

from analyzer.parsers.schemas import message_class

FLOAT32 = 11


class Profile:
    """An XSpace. Times are nanoseconds."""

    def __init__(self, host="host", start_ns=10**18):
        self.space = message_class("XSpace")(hostnames=[host.encode()])
        environment = self.plane("Task Environment")
        for name, value in (("profile_start_time", start_ns), ("profile_stop_time", start_ns + 10**9)):
            environment.stats.add(metadata_id=self._id(environment.stat_metadata, name), uint64_value=value)

    def plane(self, name):
        return next((p for p in self.space.planes if p.name == name.encode()), None) or self.space.planes.add(
            name=name.encode()
        )

    @staticmethod
    def _id(table, name):
        key = next((key for key in table if table[key].name == name.encode()), len(table) + 1)
        table[key].id, table[key].name = key, name.encode()
        return key

    def event(self, name, start, duration=0, /, plane="/host:CPU", line="main", **stats):
        own = self.plane(plane)
        thread = next((t for t in own.lines if t.name == line.encode()), None) or own.lines.add(name=line.encode())
        event = thread.events.add(
            metadata_id=self._id(own.event_metadata, name), offset_ps=start * 1000, duration_ps=duration * 1000
        )
        for key, value in stats.items():
            field = {int: "int64_value", float: "double_value", str: "str_value"}[type(value)]
            event.stats.add(
                metadata_id=self._id(own.stat_metadata, key), **{field: value.encode() if type(value) is str else value}
            )
        return self

    def memory(self, changes, baseline=0, allocator="GPU_0_bfc", start=10, **stats):
        """One event every 10 ns for each (address, bytes) or (address, bytes, op). Negative bytes are a free."""
        level = baseline
        for number, (address, size, *op) in enumerate(changes):
            level += size
            name = "MemoryAllocation" if size >= 0 else "MemoryDeallocation"
            own = {
                "addr": address,
                "bytes_allocated": level,
                "allocation_bytes": abs(size),
                "allocator_name": allocator,
            }
            self.event(name, start + 10 * number, **own | ({"tf_op": op[0]} if op else {}) | stats)
        return self

    def program(self, program_id, proto):
        plane = self.plane("/host:metadata")
        entry = plane.event_metadata[self._id(plane.event_metadata, f"{proto.hlo_module.name}({program_id})")]
        entry.stats.add(metadata_id=self._id(plane.stat_metadata, "Hlo Proto"), bytes_value=proto.SerializeToString())
        return self

    def save(self, path):
        path = path / f"{self.space.hostnames[0].decode()}.xplane.pb" if path.is_dir() else path
        path.write_bytes(self.space.SerializeToString())
        return path


def hlo(name="jit_step", loop=None, **parameters):
    """A module that takes float32 parameters of these shapes, and returns one number."""
    proto = message_class("HloProto")()
    module, assignment = proto.hlo_module, proto.buffer_assignment
    module.name, module.entry_computation_name, module.entry_computation_id = name, "main", 1
    entry = module.computations.add(name="main", id=1, root_id=len(parameters) + 1)
    for number, (label, shape) in enumerate([*parameters.items(), ("result", ())]):
        is_parameter = number < len(parameters)
        instruction = entry.instructions.add(
            name=label, id=number + 1, opcode="parameter" if is_parameter else "fusion"
        )
        instruction.parameter_number, instruction.metadata.op_name = number, label
        instruction.metadata.source_file, instruction.metadata.source_line = "model.py", number
        instruction.shape.element_type = FLOAT32
        instruction.shape.dimensions.extend(shape)
        size = 4 * math.prod(shape)
        assignment.logical_buffers.add(id=number, size=size).defined_at.instruction_id = number + 1
        allocation = assignment.buffer_allocations.add(index=number, size=size, parameter_number=number)
        allocation.is_entry_computation_parameter, allocation.maybe_live_out = is_parameter, not is_parameter
        allocation.assigned.add(logical_buffer_id=number, size=size)
    extra = entry.instructions.add(name="extra", id=99, opcode="while" if loop else "add")
    extra.metadata.source_file, extra.metadata.source_line = "model.py", 99
    extra.backend_config = b'{"known_trip_count":{"n":"%d"}}' % loop if loop else b""
    return proto


def varint(value, width=1):
    """At least `width` bytes: protobuf accepts an integer that is longer than it needs to be."""
    value &= 2**64 - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 7 * width), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def length_delimited(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def step_stats(*nodes, device="/job:localhost/replica:0/task:0/device:CPU:0"):
    """Each node is a dict with a label like `b = Tanh(a)`, and any of: output, use, device. Each runs for 10 us."""
    stats = message_class("StepStats")()
    for number, node in enumerate(nodes):
        name = node.get("device", device)
        own = next((d for d in stats.dev_stats if d.device == name), None) or stats.dev_stats.add(device=name)
        record = own.node_stats.add(node_name=node["label"].split()[0], timeline_label=node["label"])
        record.all_start_micros, record.op_end_rel_micros, record.all_end_rel_micros = 1000 + 20 * number, 9, 10
        if "output" in node:
            size, address, *allocator = node["output"]
            tensor = record.output.add().tensor_description
            tensor.dtype = 1
            for dim in node.get("shape", [size // 4]):
                tensor.shape.dim.add(size=dim)
            allocation = tensor.allocation_description
            allocation.requested_bytes = allocation.allocated_bytes = size
            allocation.ptr, allocation.allocator_name = address, allocator[0] if allocator else "cpu"
        if "use" in node:
            use = dict(node["use"])
            records = use.pop("records", ())
            memory = record.memory.add(**{"allocator_name": "cpu"} | use)
            for micros, size in records:
                memory.allocation_records.add(alloc_micros=micros, alloc_bytes=size)
    return stats
