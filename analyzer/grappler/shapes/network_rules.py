"""Output shapes of neural-network layers, losses and their gradients."""

from collections.abc import Sequence

from analyzer.grappler.shapes.op import Op, ShapeRule, each, like_inputs, replaced, shape_given_by
from analyzer.model.graph import Shape

_LIKE_FIRST_INPUT = """BiasAdd BiasAddV1 Elu EluGrad LRN LRNGrad LeakyRelu LeakyReluGrad LogSoftmax MaxPool3DGrad
    MaxPoolGrad MaxPoolGradV2 Relu Relu6 Relu6Grad ReluGrad Selu SeluGrad Softmax Softplus SoftplusGrad Softsign
    SoftsignGrad"""
_SHAPED_BY_FIRST_INPUT = """AvgPool3DGrad AvgPoolGrad Conv2DBackpropInput Conv3DBackpropInputV2
    DepthwiseConv2dNativeBackpropInput"""


def _channel_axis(op: Op) -> int:
    return 1 if op.attr("data_format", "NHWC").startswith("NC") else -1


def _windowed(op: Op, window: Sequence[int], strides: Sequence[int]) -> Shape:
    """The first input's shape after a window slides over it. Windows and strides have an entry for every axis."""
    shape, padding = op.shape(0), op.attr("padding", "")
    dilations = op.integers("dilations") or [1] * len(shape)
    pads = op.integers("explicit_paddings") or [0] * (2 * len(shape))
    sizes = []
    for axis, (size, width, stride, dilation) in enumerate(zip(shape, window, strides, dilations, strict=True)):
        reach = 1 if padding == "SAME" else (width - 1) * dilation + 1
        sizes.append((size + pads[2 * axis] + pads[2 * axis + 1] - reach) // stride + 1)
    return tuple(sizes)


def _convolution(op: Op) -> list[Shape]:
    *window, channels_in, channels_out = op.shape(1)
    if op.node.op == "DepthwiseConv2dNative":
        channels_out *= channels_in
    axis = _channel_axis(op)
    window = [1, 1, *window] if axis == 1 else [1, *window, 1]
    return [replaced(_windowed(op, window, op.integers("strides")), axis, channels_out)]


def _batch_norm(op: Op) -> list[Shape | None]:
    # Version 3 adds a sixth output, which is a scalar but for cuDNN's scratch.
    return [op.inputs[0].shape, *[op.shape(1)] * 4, *[()] * op.node.op.endswith("V3")]


def _space_to_batch(op: Op) -> list[Shape]:
    sizes = list(op.shape(0))
    for axis, (block, pads) in enumerate(zip(op.vector(1), op.value(2).tolist(), strict=True), start=1):
        sizes[0], sizes[axis] = sizes[0] * block, (sizes[axis] + sum(pads)) // block
    return [tuple(sizes)]


def _batch_to_space(op: Op) -> list[Shape]:
    sizes = list(op.shape(0))
    for axis, (block, crops) in enumerate(zip(op.vector(1), op.value(2).tolist(), strict=True), start=1):
        sizes[0], sizes[axis] = sizes[0] // block, sizes[axis] * block - sum(crops)
    return [tuple(sizes)]


NETWORK_RULES: dict[str, ShapeRule] = {
    **each(_LIKE_FIRST_INPUT, like_inputs(0)),
    **each(_SHAPED_BY_FIRST_INPUT, shape_given_by(0)),
    **each("Conv2D Conv3D DepthwiseConv2dNative", _convolution),
    **each("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter", shape_given_by(1)),
    **each(
        "AvgPool AvgPool3D MaxPool MaxPool3D", lambda op: [_windowed(op, op.integers("ksize"), op.integers("strides"))]
    ),
    **each("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", _batch_norm),
    **each(
        "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
        lambda op: [op.inputs[0].shape, op.shape(2), op.shape(2), (0,), (0,)],
    ),
    **each(
        "ResizeBicubic ResizeBilinear ResizeNearestNeighbor",
        lambda op: [(op.shape(0)[0], *op.vector(1), op.shape(0)[3])],
    ),
    **each(
        "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits", lambda op: [op.shape(0)[:1], op.shape(0)]
    ),
    "BatchToSpaceND": _batch_to_space,
    "BiasAddGrad": lambda op: [(op.shape(0)[_channel_axis(op)],)],
    "InTopKV2": like_inputs(1),
    "L2Loss": lambda op: [()],
    "MaxPoolV2": lambda op: [_windowed(op, op.vector(1), op.vector(2))],
    "ResizeBilinearGrad": like_inputs(1),
    "ResizeNearestNeighborGrad": lambda op: [(op.shape(0)[0], *op.vector(1), op.shape(0)[3])],
    "SpaceToBatchND": _space_to_batch,
}
