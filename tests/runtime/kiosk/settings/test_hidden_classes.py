from edgeclf import Classifier
from edgeclf_runtime.kiosk.pipeline.classification import create_item_prediction, list_top_classes
from edgeclf_runtime.kiosk.settings.routing import BinRouter
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.class_storage import read_registry
from tests.support.kiosk import open_store, render_swatch


def test_an_item_of_a_hidden_class_is_asked_about(model):
    classifier = Classifier.load(model, "onnxruntime")
    prediction = classifier.predict(render_swatch("red"))
    registry = ClassRegistry().set_hidden("red", True)
    router = BinRouter((), registry, classifier.info.labels)
    item = create_item_prediction(prediction, "m", classifier.info, registry, router, 0)
    assert prediction.sure and (item.sure, item.bin, item.asked) == (False, "ask", "not_sure")
    assert item.label != "red" and item.confidence == prediction.probabilities[item.label]
    assert set(list_top_classes(prediction, registry)) == {"green", "blue"}


def test_a_class_stays_hidden_until_it_is_added_again(tmp_path):
    with open_store(tmp_path) as store:
        store.change_classes(lambda registry: registry.set_hidden("red", True))
    with open_store(tmp_path) as store, store.open_transaction() as db:
        assert read_registry(db) == store.registry
    assert store.registry.list_classes(["red", "blue"]) == ["blue"]
    assert store.registry.add_class("red", ["red", "blue"]).list_classes(["blue"]) == ["blue", "red"]
