"""The three ways in which people classify a JPEG today: the torch, tutorial and expert routes.

All use MobileNetV4 small at 224 px, fine-tuned for 8 epochs, and decode at full size on one thread.

python -m bench.routes CLOTHING OUTPUT_DIRECTORY   trains that model and writes the three routes' files

With --untrained it skips the fine-tuning, which latency does not depend on.
"""

import argparse
import io
import json
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import openvino
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from bench.plain_loop import run_plain_training

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
SIDE = 224
EPOCHS = 8
MEAN = np.float32([0.485, 0.456, 0.406])
STD = np.float32([0.229, 0.224, 0.225])
TO_TENSOR = [
    transforms.Resize((SIDE, SIDE)),
    transforms.ToTensor(),
    transforms.Normalize(MEAN.tolist(), STD.tolist()),
]


def create_torch_route(output_directory):
    model = timm.create_model(BACKBONE, num_classes=10).eval()
    transform = transforms.Compose(TO_TENSOR)
    timm.models.load_checkpoint(model, str(output_directory / "weights.safetensors"))

    def classify_jpeg(jpeg):
        with torch.inference_mode():
            return int(model(transform(Image.open(io.BytesIO(jpeg)).convert("RGB"))[None]).argmax())

    return classify_jpeg


def create_tutorial_route(output_directory):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        output_directory / "float.onnx", options, providers=["CPUExecutionProvider"]
    )

    def classify_jpeg(jpeg):
        image = Image.open(io.BytesIO(jpeg)).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        values = (np.asarray(image, np.float32) / 255 - MEAN) / STD
        return int(session.run(None, {"x": values.transpose(2, 0, 1)[None]})[0].argmax())

    return classify_jpeg


def decode_with_opencv(jpeg):
    return cv2.resize(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB), (SIDE, SIDE))[None]


def create_expert_route(output_directory):
    cv2.setNumThreads(1)
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = (
        openvino.Core().compile_model(output_directory / "int8.xml", "CPU", settings).create_infer_request()
    )
    return lambda jpeg: int(request.infer([decode_with_opencv(jpeg)], share_inputs=True)[0].argmax())


def create_pretrained_model():
    torch.manual_seed(0)
    return timm.create_model(BACKBONE, pretrained=True, num_classes=10)


def fine_tune_model(image_directory):
    model = create_pretrained_model()
    transform = transforms.Compose([TO_TENSOR[0], transforms.RandomHorizontalFlip(), *TO_TENSOR[1:]])
    loader = DataLoader(datasets.ImageFolder(image_directory, transform), 32, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-4, EPOCHS * len(loader))
    return run_plain_training(model, loader, optimizer, EPOCHS, schedule)


def write_model_files(model, calibration_files, output_directory):
    import nncf
    from safetensors.torch import save_file

    save_file(model.state_dict(), output_directory / "weights.safetensors")
    example = (torch.zeros(1, 3, SIDE, SIDE),)
    torch.onnx.export(
        model, example, output_directory / "float.onnx", input_names=["x"], external_data=False, verbose=False
    )
    processor = openvino.preprocess.PrePostProcessor(
        openvino.Core().read_model(output_directory / "float.onnx")
    )
    processor.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    processor.input().model().set_layout(openvino.Layout("NCHW"))
    processor.input().preprocess().convert_element_type(openvino.Type.f32).mean((255 * MEAN).tolist()).scale(
        (255 * STD).tolist()
    )
    calibration = nncf.Dataset(calibration_files, lambda file: decode_with_opencv(file.read_bytes()))
    openvino.save_model(
        nncf.quantize(processor.build(), calibration), output_directory / "int8.xml", compress_to_fp16=False
    )


def measure_accuracy(clothing, output_directory):
    classify_jpeg = create_expert_route(output_directory)
    labels = sorted(path.name for path in (clothing / "train").iterdir())
    files = [*clothing.glob("validation/*/*.jpg"), *clothing.glob("test/*/*.jpg")]
    return np.mean([labels[classify_jpeg(file.read_bytes())] == file.parent.name for file in files])


def build_routes(clothing, output_directory, untrained):
    output_directory.mkdir(exist_ok=True)
    training_files = sorted(clothing.glob("train/*/*.jpg"))
    if untrained:
        write_model_files(create_pretrained_model().eval(), training_files[::300], output_directory)
        return {}
    start_time = time.perf_counter()
    model = fine_tune_model(clothing / "train")
    seconds = time.perf_counter() - start_time
    write_model_files(model, training_files[::10], output_directory)
    return {"seconds": seconds, "accuracy": measure_accuracy(clothing, output_directory)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("clothing", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--untrained", action="store_true")
    sys.stdout = sys.stderr  # Keeps libraries' output out of the JSON.
    print(json.dumps(build_routes(**vars(parser.parse_args()))), file=sys.__stdout__)
