"""An image and a sound, and what transformers makes of them."""

import inspect

import numpy as np
import torch
import transformers
from PIL import Image

from tests.zoo.reference import reference as text_reference

LENGTH = 24


def picture(height, width):
    """Broad colours, so that regions differ, under noise, so that the order of pixels matters."""
    broad = torch.nn.functional.interpolate(torch.rand(1, 3, 5, 7), (height, width), mode="bilinear")[0]
    return (255 * (0.6 * broad + 0.4 * torch.rand_like(broad))).byte().permute(1, 2, 0).contiguous().numpy()


def chirp(rate):
    time = torch.arange(2 * rate) / rate
    return (0.3 * torch.sin(900 * time + 6000 * time**2) + 0.05 * torch.randn_like(time)).numpy()


def reference(tower, network, tokenizer):
    """The arrays of reference.npz."""
    image = picture(*tower.image_size)
    accepted = inspect.signature(network.forward).parameters
    inputs = {key: value for key, value in _image_inputs(tower, image).items() if key in accepted}
    owner = network.model if hasattr(getattr(network, "model", None), "get_image_features") else network
    taken = []
    if tower.last_module:
        owner.get_submodule(tower.last_module).register_forward_hook(lambda _, __, result: taken.append(result))
    output = owner.get_image_features(**inputs, return_dict=True)
    output.pooler_output = taken or output.pooler_output
    rows = tower.rows(output, lambda token: network.get_input_embeddings().weight[tokenizer.token_to_id(token)])

    arrays = text_reference(network, LENGTH, margin=0, redraws=1) | {"image": image, "embeddings": rows}
    if tower.around_image:
        before, inside, after = map(tokenizer.token_to_id, tower.around_image)
        ids = torch.tensor([[before, *[inside] * len(rows), after, *arrays["tokens"].tolist()]])
        logits = network(input_ids=ids, mm_token_type_ids=(ids == inside).int(), **inputs).logits
        arrays["logits_after_image"] = logits[0, -LENGTH:]
    if tower.sound:
        arrays |= _hear(owner, **tower.sound)
    return {key: np.asarray(array) for key, array in arrays.items()}


def _image_inputs(tower, image):
    settings = dict(tower.processor.get("media_proc_cfg", tower.processor))
    if tower.inputs:
        mean, deviation = torch.tensor(settings["image_mean"]), torch.tensor(settings["image_std"])
        return tower.inputs(((torch.tensor(image) / 255 - mean) / deviation).permute(2, 0, 1))
    processor = getattr(transformers, settings.pop("image_processor_type").removesuffix("Fast") + "Pil")
    return processor(**settings)(images=[Image.fromarray(image)], return_tensors="pt")


def _hear(network, feature_extractor_type, **settings):
    samples = chirp(settings["sampling_rate"])
    features = getattr(transformers, feature_extractor_type)(**settings)([samples], return_tensors="pt")
    output = network.get_audio_features(features["input_features"], features["input_features_mask"], return_dict=True)
    return {"audio": samples, "audio_embeddings": output.pooler_output[output.attention_mask.bool()]}
