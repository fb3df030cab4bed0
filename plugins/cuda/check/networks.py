"""MiniLM, ResNet-50 and GPT-2 at their real sizes, with seeded random weights, as PyTorch modules and as ONNX files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers

Feed = dict[str, torch.Tensor]

GPT2_CACHE = [f"{layer}.{part}" for layer in range(12) for part in ("key", "value")]


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
        self.model = transformers.BertModel(sizes, add_pooling_layer=False)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (self.model(input_ids=inputs[0], attention_mask=inputs[1]).last_hidden_state,)


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = torchvision.models.resnet50()
        # Untrained, each block would double the variance, and float16 would overflow.
        for name, weights in self.model.named_parameters():
            if name.endswith("bn3.weight"):
                weights.data.fill_(0.25)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (self.model(inputs[0]),)


class Decoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.GPT2LMHeadModel(transformers.GPT2Config())

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            # An update with the past itself would copy it, which PyTorch's own decoding does not.
            cache.update(keys[:, :, :0], values[:, :, :0], index)
            cache.layers[index].keys, cache.layers[index].values = keys, values
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def padded_mask(batch: int, length: int) -> torch.Tensor:
    """Each row is one token shorter than the one before."""
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def sentences(batch: int, length: int) -> Feed:
    return {"input_ids": torch.randint(1000, 30000, (batch, length)), "attention_mask": padded_mask(batch, length)}


def images(batch: int) -> Feed:
    return {"images": torch.randn(batch, 3, 224, 224)}


def decoding(batch: int, seen: int, fresh: int) -> Feed:
    return {
        "input_ids": torch.randint(0, 50000, (batch, fresh)),
        "attention_mask": padded_mask(batch, seen + fresh),
        "position_ids": torch.arange(seen, seen + fresh).repeat(batch, 1),
    } | {f"past.{name}": torch.randn(batch, 12, seen, 64) for name in GPT2_CACHE}


@dataclass
class Network:
    make: Callable[[], torch.nn.Module]
    draw: Callable[..., Feed]
    outputs: list[str]
    # Arguments of `draw`. Those of the example differ from each other and from 1, so that the export fixes no size.
    example: tuple[int, ...]
    compared: list[tuple[int, ...]]
    timed: dict[str, tuple[int, ...]]
    ranges: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)

    def module(self, dtype: torch.dtype) -> Any:
        torch.manual_seed(0)
        module = self.make().eval().requires_grad_(False)
        # Biases start at 0 and scales at 1, which would hide a kernel that dropped them.
        for parameter in module.parameters():
            if parameter.ndim == 1:
                parameter += 0.05 * torch.randn_like(parameter)
        return module.to(dtype)

    def feed(self, sizes: tuple[int, ...], dtype: torch.dtype, device: str = "cpu") -> Feed:
        torch.manual_seed(1)
        drawn = self.draw(*sizes)
        return {name: x.to(device, dtype if x.is_floating_point() else x.dtype) for name, x in drawn.items()}

    def export(self, dtype: torch.dtype, path: Path) -> None:
        example = self.feed(self.example, dtype)
        larger = self.draw(*(size + 1 for size in self.example))
        free_axes = [
            {axis: torch.export.Dim.DYNAMIC for axis in range(x.ndim) if x.shape[axis] != larger[name].shape[axis]}
            for name, x in example.items()
        ]
        torch.onnx.export(
            self.module(dtype),
            tuple(example.values()),
            path,
            input_names=list(example),
            output_names=self.outputs,
            dynamic_shapes=(tuple(free_axes),),
            dynamo=True,
            verbose=False,
        )


NETWORKS = {
    "minilm": Network(
        Encoder,
        sentences,
        ["hidden"],
        example=(2, 9),
        compared=[(1, 1), (1, 16), (3, 67), (8, 200)],
        timed={"1 x 16 tokens": (1, 16), "1 x 128 tokens": (1, 128), "32 x 128 tokens": (32, 128)},
        ranges={("input_ids", 1): (1, 512)},
    ),
    "resnet50": Network(
        Classifier,
        images,
        ["logits"],
        example=(2,),
        compared=[(1,), (5,)],
        timed={"1 image": (1,), "32 images": (32,)},
    ),
    "gpt2": Network(
        Decoder,
        decoding,
        ["logits", *(f"present.{name}" for name in GPT2_CACHE)],
        example=(2, 5, 3),
        compared=[(1, 0, 20), (1, 20, 1), (3, 70, 4)],
        timed={"1 token after 127": (1, 127, 1), "128 tokens after 1": (1, 1, 128)},
    ),
}
