"""Writing an encoder into an index, with all that queries need to do without torch."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lookalike.checkpoint.file import Checkpoint
from lookalike.checkpoint.provenance import method_name
from lookalike.errors import LookalikeError
from lookalike.export.onnx import Exporter, NotExportable, text_graph
from lookalike.index.encoding.choice import Encoding
from lookalike.index.storage.damage import StoredFile, new_name
from lookalike.index.storage.encoder import EncoderFiles, write_encoder
from lookalike.nn.backbones.image_text import ImageTextBackbone
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.heads.text import text_tower
from lookalike.nn.quantisers import AdditiveQuantiser
from lookalike.search import Codes, Descriptors

_TRAINING = {"data": "trained_on", "split_digest": "split_digest", "seed": "seed"}


def store_encoder(index: Path, encoding: Encoding) -> tuple[EncoderFiles, list[str]]:
    """Its files, and notes for the user. An index with the same network lends those that have not changed."""
    model = encoding.load()
    files = encoding.stored or write_encoder(index, model, encoding.given, encoding.num_bytes)
    made, notes = {kind: file for kind, file in files.files.items() if files.is_exported or kind == "checkpoint"}, []
    if own := encoding.earlier and encoding.earlier.header.encoder:
        made |= {kind: file for kind, file in own.files.items() if kind in ("extractor", "text", "tokenizer")}
        files = replace(files, precision=own.precision, agreement=own.agreement)

    def make(kind: str, suffix: str, content: Callable[[], bytes]) -> None:
        if kind not in made:
            made[kind] = StoredFile.written(index, new_name(kind, suffix), content())

    if encoding.has_new_graph and encoding.graph:
        graph = encoding.graph()
        files, notes = replace(files, precision=graph.precision, agreement=graph.agreement), list(graph.notes)
        made.pop("extractor", None)
        if (content := graph.content) is not None:
            make("extractor", ".onnx", lambda: content)
    if isinstance(head := model.encoder.head, QuantisedHead):
        make("codebook", ".npz", lambda: head.codebook().to_bytes())
        if isinstance(quantiser := head.quantiser, AdditiveQuantiser):
            make("coder", ".npz", lambda: quantiser.coder().to_bytes())
    try:
        if "extractor" in made:
            make("head", ".onnx", lambda: Exporter(model.encoder, files.fit).head())
    except NotExportable as error:
        del made["extractor"]
        notes.append(f"Searches will start slowly, on torch. The encoder cannot be exported to ONNX: {error}.")
    if "extractor" not in made:
        made.pop("head", None)
    if "text" not in made and isinstance(model.encoder.extractor.backbone, ImageTextBackbone):
        try:
            tower = text_tower(model.encoder)
            make("text", ".onnx", lambda: text_graph(tower))
            make("tokenizer", ".json", lambda: tower.tokenizer.to_str().encode())
        except (LookalikeError, NotExportable) as error:
            notes.append(f"The index will not take text. {error}")
    method = method_name(model.provenance) if model.provenance else "default"
    name = f"{method} on {Path(model.encoder.extractor.backbone.name).name}"
    return replace(files, files=made, is_exported=True, model=name, about=describe_model(model)), notes


def describe_model(model: Checkpoint) -> dict[str, object]:
    """What `lookalike info` shows of it."""
    encoder, trained = model.encoder, model.provenance
    backbone, head, signature = encoder.extractor.backbone, encoder.head, encoder.cpu().encode(encoder.blank_image())
    is_plain = isinstance(backbone, ImageTextBackbone)
    untrained = "the backbone's own output" if is_plain else "default, whitened on the photos themselves"
    about: dict[str, object] = {
        "model": method_name(trained) if trained else untrained,
        "backbone": backbone.name,
        "image_size": backbone.preprocessing.image_size,
        **({"num_bits": signature.num_bits} if isinstance(signature, Codes) else {}),
        **({"dim": signature.vectors.shape[1]} if isinstance(signature, Descriptors) else {}),
        "bytes_per_image": signature.bytes_per_image,
    }
    if head.class_names:
        about["classes"] = len(head.class_names)
        if isinstance(signature, Codes):
            about |= {"scoring": head.rule.scoring, "threshold": head.rule.threshold}
    return about | {name: trained[key] for key, name in _TRAINING.items() if key in trained}
