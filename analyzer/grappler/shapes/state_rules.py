"""Output shapes of constants, variables, their updates, and control flow."""

from analyzer.grappler.shapes.array_rules import gathered
from analyzer.grappler.shapes.op import Op, ShapeRule, each, known, like_inputs
from analyzer.model.graph import Constant, Shape

_OPTIMIZERS = """AdaMax Adadelta Adagrad AdagradDA AdagradV2 Adam AdamWithAmsgrad AddSign CenteredRMSProp Ftrl FtrlV2
    GradientDescent KerasMomentum Momentum PowerSign ProximalAdagrad ProximalGradientDescent RMSProp"""
_SCATTERS = "Add Div Max Min Mul NdAdd NdSub NdUpdate Sub Update"
_UPDATES = [
    *(f"{prefix}Apply{name}" for name in _OPTIMIZERS.split() for prefix in ("", "Sparse")),
    *(f"Scatter{name}" for name in _SCATTERS.split()),
    "StridedSliceAssign",
]
_WITHOUT_OUTPUTS = """Assert AssignAddVariableOp AssignSubVariableOp AssignVariableOp ControlTrigger DestroyResourceOp
    DisableCopyOnRead MakeIterator MergeV2Checkpoints NoOp PrintV2 Save SaveSlices SaveV2 _HostSend _Retval _Send"""


def constant(op: Op) -> Constant:
    return op.attr("value", Constant(None, None, None))


def _merge(op: Op) -> list[Shape | None]:
    shapes = {tensor.shape for tensor in op.inputs}
    return [shapes.pop() if len(shapes) == 1 else None, ()]


STATE_RULES: dict[str, ShapeRule] = {
    **dict.fromkeys([*_UPDATES, "AssignAdd", "AssignSub"], like_inputs(0)),
    **dict.fromkeys([*(f"Resource{name}" for name in _UPDATES), *_WITHOUT_OUTPUTS.split()], lambda op: []),
    **each("Const HostConst", lambda op: [constant(op).shape]),
    **each("Iterator IteratorV2 IsVariableInitialized OneShotIterator VarHandleOp VarIsInitializedOp", lambda op: [()]),
    **each("Merge RefMerge", _merge),
    **each("TemporaryVariable Variable VariableV2", lambda op: [op.node.attrs["shape"]]),
    "Assign": like_inputs(1),
    "ReadVariableOp": lambda op: [op.inputs[0].variable_shape],
    "ResourceGather": lambda op: gathered(op, known(op.inputs[0].variable_shape)),
    "VariableShape": lambda op: [(len(known(op.inputs[0].variable_shape)),)],
}
