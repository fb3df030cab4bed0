"""ResNet-18 and DistilBERT with seeded random weights."""

import torch
import torchvision
import transformers


def resnet18():
    # PyTorch ties sizes that are equal in the first call, so that is no square.
    shapes = [(2, 3, 160, 192), (4, 3, 224, 224), (3, 3, 96, 128)]
    return torchvision.models.resnet18().eval(), [[torch.randn(shape)] for shape in shapes]


def distilbert():
    calls = []
    for batch, length in (2, 16), (4, 64), (3, 128):
        mask = torch.arange(length) < torch.linspace(length // 2, length, batch)[:, None]
        calls.append([torch.randint(30000, (batch, length)), mask.long()])
    return transformers.DistilBertModel(transformers.DistilBertConfig()).eval(), calls


MODELS = {"resnet18": resnet18, "distilbert": distilbert}
