import numpy as np
import onnx_ir as ir
import onnxruntime
from safetensors.numpy import save_file

from edgeclf_runtime.builder.editing import serialize_model
from edgeclf_runtime.zero_shot.token_merging import Tokens, add_token_merge
from edgeclf_runtime.zero_shot.transformer import TransformerBuilder, Weights
from edgeclf_runtime.zero_shot.vision_tower import build_vision_model
from tests.support.tiny_siglip import generate_tensors


def test_the_nearest_tokens_merge_into_their_mean_in_each_image():
    builder = TransformerBuilder(None, quantize=False)
    values = ir.val("values", ir.DataType.FLOAT, ["batch", 5, 2])
    merged = add_token_merge(builder, Tokens(values, 5), values, 4)
    output = builder.add_node("Concat", merged.values, merged.sizes, axis=2)
    session = onnxruntime.InferenceSession(serialize_model(builder.build_model(values, output)))
    batch = np.array(
        [[[1, 0], [3, 0], [1, 1], [0, 1], [-1, 0]], [[-1, 0], [3, 0], [1, 1], [0, 1], [0, 5]]], "f4"
    )
    first, second = (sorted(rows) for rows in session.run(None, {"values": batch})[0].tolist())
    assert first == [[-1, 0, 1], [0, 1, 1], [1, 1, 1], [2, 0, 2]]
    assert second == [[-1, 0, 1], [0, 3, 2], [1, 1, 1], [3, 0, 1]]


def test_merging_identical_patches_leaves_the_embedding_unchanged(tmp_path):
    generator = np.random.default_rng(0)
    tensors = generate_tensors(generator)
    tensors["vision_model.embeddings.position_embedding.weight"][:] = 0
    save_file(tensors, tmp_path / "model.safetensors")
    pixels = np.zeros((1, 3, 160, 160), np.float32)
    pixels[..., :48, :48] = generator.uniform(-1, 1, (3, 48, 48))

    def embed_pixels(max_token_counts):
        weights = Weights(tmp_path / "model.safetensors")
        model = build_vision_model(weights, 160, quantize=False, max_token_counts=max_token_counts)
        return onnxruntime.InferenceSession(serialize_model(model)).run(None, {"pixel_values": pixels})[0]

    np.testing.assert_allclose(embed_pixels((60, 40)), embed_pixels(()), atol=1e-5)
