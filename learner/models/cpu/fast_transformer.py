"""Faster layers for a frozen vision transformer, on a processor with native bfloat16."""

from timm.layers import Mlp
from timm.models.vision_transformer import Attention, Block, VisionTransformer
from torch import Tensor, nn

from .onednn import PackedLinear


def _less_the_first(layer: nn.Module, inputs: object, keys: Tensor) -> Tensor:
    """A softmax ignores what all keys share, and without it their products lose less to bfloat16."""
    return keys - keys[:, :, :1]


def speed_up(model: nn.Module) -> None:
    """In place. Only timm's plain transformer is changed, as others read their layers' weights directly."""
    if type(model) is not VisionTransformer:
        return
    for block in model.blocks:
        if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) is not Mlp:
            return
        # On a CPU, two plain products take half the time.
        block.attn.fused_attn = False  # type: ignore[misc]
        block.attn.k_norm.register_forward_hook(_less_the_first)
        for name, layer in list(block.named_modules()):
            if type(layer) is nn.Linear:
                block.set_submodule(name, PackedLinear(layer))
    if model.global_pool == "token":  # nothing reads the last block's other tokens, so they skip its perceptron
        model.blocks[-1].get_submodule("norm2").register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
