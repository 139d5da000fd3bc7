"""Convert SmolLM2-135M-Instruct from bf16 safetensors to a Q8_0 GGUF file for llama-server.

    python to_gguf.py smol.gguf

Needs gguf, numpy and huggingface_hub. llama.cpp's own converter would also need torch.
"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Q8 = gguf.GGMLQuantizationType.Q8_0


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each tensor as float32. numpy has no bf16, which is the top half of a float32."""
    raw = path.read_bytes()
    (header_size,) = struct.unpack("<Q", raw[:8])
    data_start = 8 + header_size
    for name, entry in json.loads(raw[8:data_start]).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, expected BF16")
        start, end = (data_start + offset for offset in entry["data_offsets"])
        bits = np.frombuffer(raw[start:end], "<u2").astype("<u4") << 16
        yield name, bits.view("<f4").reshape(entry["shape"])


def add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name(MODEL.rpartition("/")[2])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], source: Path) -> None:
    tokenizer = read_json(source / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(source / "tokenizer_config.json")["chat_template"])


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], source: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in read_tensors(source / "model.safetensors"):
        weights = tensor
        if "q_proj" in name:
            weights = interleave(tensor, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = interleave(tensor, config["num_key_value_heads"])

        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(gguf_name, weights)
        else:
            writer.add_tensor(gguf_name, gguf.quantize(weights, Q8), raw_dtype=Q8)


def interleave(tensor: np.ndarray, heads: int) -> np.ndarray:
    """Reorder a projection's rows: llama.cpp interleaves the two rotary halves of each head."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


def convert(target: str) -> None:
    wanted = ["*config.json", "tokenizer.json", "model.safetensors"]
    source = Path(snapshot_download(MODEL, allow_patterns=wanted))
    config = read_json(source / "config.json")

    writer = gguf.GGUFWriter(target, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, config, source)
    add_weights(writer, config, source)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: to_gguf.py TARGET.gguf")
    convert(sys.argv[1])
