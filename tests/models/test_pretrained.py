"""Finding a pretrained model, and reading it into a `HookedTransformer`."""

import gc
import json
import weakref
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from conftest import python
from safetensors.numpy import load_file, save_file
from tiny_bases import ARCHITECTURES, task_for, texts, tiny_base, tiny_model

import workbench as wb
from workbench.models.build import from_weights, initial_weights
from workbench.models.config import ModelConfig
from workbench.models.framing import base_alphabet
from workbench.models.lens import as_hooked
from workbench.models.pretrained import find_base

LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}


def untuned(base):
    config, task = ModelConfig(pretrained=base, tune_layers=1), task_for(base)
    return from_weights(config, initial_weights(config, 0, task), task)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        *((architecture, {}) for architecture in ARCHITECTURES),
        ("gpt2", {"n_inner": 40, "scale_attn_by_inverse_layer_idx": True}),
        ("gpt_neox", {"use_parallel_residual": False, "rotary_emb_base": 100, "rotary_pct": 0.5}),
        ("llama", {"num_key_value_heads": 4, "head_dim": 12, "rope_parameters": LLAMA_3}),
    ],
)
def test_an_untuned_model_is_its_base_with_a_head(architecture, settings, tmp_path):
    base = find_base(tiny_base(tmp_path / "llama", architecture, **settings))
    state = torch.get_rng_state()
    model, (text,) = untuned(base), texts(1)
    assert torch.equal(torch.get_rng_state(), state)
    assert type(model).__name__ == "HookedTransformer" and model.cfg.d_vocab_out == 2
    tokens = model.to_tokens(text)
    assert tokens.tolist() == model.task.alphabet.encode([text]).tolist()
    assert (tokens[0, 0], tokens[0, -1]) == (architecture == "llama", 0)
    stream = tiny_model(architecture, **settings).base_model(tokens).last_hidden_state
    torch.testing.assert_close(model(tokens), stream @ model.W_U, atol=1e-5, rtol=0)


def test_editing_a_model_leaves_the_base_alone(tmp_path):
    base, tokens = find_base(tiny_base(tmp_path)), torch.arange(9)[None]
    with torch.inference_mode():
        first = untuned(base)
    before = first(tokens)
    for parameter in first.parameters():
        parameter.detach().zero_()
    first.cfg.n_layers = 1
    assert torch.equal(untuned(base)(tokens), before) and before.requires_grad


def test_a_models_weights_are_freed_as_soon_as_it_is_dropped(tmp_path):
    base = find_base(tiny_base(tmp_path))
    gc.disable()
    try:
        weight = weakref.ref(untuned(base).W_E)
        assert weight() is None
    finally:
        gc.enable()


def test_a_config_has_its_bases_sizes_and_others_keep_their_form(tmp_path):
    base = find_base(tiny_base(tmp_path))
    config = ModelConfig(pretrained=base, tune_layers=2)
    assert (config.n_layers, config.n_heads, config.d_model, config.frozen_layers) == (3, 4, 32, 1)
    assert ModelConfig(**json.loads(config.model_dump_json())) == config
    assert not {"pretrained", "tune_layers"} & {*ModelConfig(n_layers=1, n_heads=2).model_dump()}
    with pytest.raises(wb.WorkbenchError, match=r"tune_layers is 4, but .* has 3 layers"):
        config.replace(tune_layers=4)
    with pytest.raises(wb.WorkbenchError, match="go together"):
        ModelConfig(n_layers=1, n_heads=2, tune_layers=1)
    with pytest.raises(wb.WorkbenchError, match="does not read the tokens of task 'brackets'"):
        from_weights(config, initial_weights(config, 0))


def test_describing_a_base_needs_no_torch(tmp_path):
    python(f"""
import sys
from workbench.models.config import ModelConfig
from workbench.models.pretrained import find_base
assert ModelConfig(pretrained=find_base({tiny_base(tmp_path)!r}), tune_layers=1).n_layers == 3
assert "torch" not in sys.modules
""")


def test_weights_in_several_files_are_read(tmp_path):
    whole = untuned(find_base(tiny_base(tmp_path)))
    (tmp_path / "model.safetensors").unlink()
    tiny_model().save_pretrained(tmp_path, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert torch.equal(untuned(find_base(tmp_path))("good food"), whole("good food"))


@pytest.mark.parametrize("change", [{"seed": 1}, {"activation_function": "relu"}])
def test_a_changed_base_is_refused_until_it_is_put_back(change, tmp_path):
    base = find_base(tiny_base(tmp_path))
    tiny_base(tmp_path, **change)
    with pytest.raises(wb.WorkbenchError, match="has changed since these runs were tuned"):
        untuned(base)
    assert find_base(tiny_base(tmp_path)) == base


def test_an_over_long_text_is_cut_and_counted(tmp_path):
    pieces = base_alphabet(find_base(tiny_base(tmp_path)))
    long, short = pieces.encode(["good " * 70, "good " * 20])
    assert len(long) == 64 and long[-1] == pieces.closing[0] and (long[:20] == short[:20]).all()
    assert pieces.count_cut(["good " * 70, "good " * 20]) == 1


def test_folders_that_cannot_be_used_say_why(tmp_path):
    def refused(message):
        with pytest.raises(wb.WorkbenchError, match=message):
            untuned(find_base(tmp_path))

    refused("config.json: No such file")
    transformers.MPNetConfig().save_pretrained(tmp_path)
    refused("is a mpnet model.* can still be audited")
    tiny_base(tmp_path)
    tensors = load_file(weights := tmp_path / "model.safetensors")
    save_file(tensors | {"transformer.ln_f.bias": np.full(32, np.nan, np.float32)}, weights)
    refused("a weight that TransformerLens cannot hold")
    del tensors["transformer.ln_f.bias"]
    save_file(tensors, weights)
    refused("lack ln_f.bias")
    weights.write_bytes(weights.read_bytes()[:1000])
    refused("Cannot read the model")
    (tmp_path / "tokenizer.json").unlink()
    refused("has no tokenizer")
    weights.rename(tmp_path / "pytorch_model.bin")
    refused("has no model.safetensors")


def test_a_models_own_code_is_never_run(tmp_path):
    tiny_base(tmp_path)
    (tmp_path / "own.py").write_text("raise SystemExit('the code ran')")
    for name, classes in [
        ("config.json", {"AutoConfig": "own.Config", "AutoModel": "own.Model"}),
        ("tokenizer_config.json", {"AutoTokenizer": ["own.Tokenizer", None]}),
    ]:
        settings = json.loads((tmp_path / name).read_text())
        (tmp_path / name).write_text(json.dumps(settings | {"auto_map": classes}))
    assert untuned(find_base(tmp_path))("good").isfinite().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mlp_bias": True}, "gated MLPs have biases"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "rescaled"),
    ],
)
def test_a_model_that_would_come_out_different_is_refused(settings, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        as_hooked(tiny_model("llama", **settings).base_model)


def test_a_module_that_was_replaced_is_noticed():
    body = tiny_model("llama").base_model
    body.layers[1].mlp.act_fn = torch.nn.Tanh()
    with pytest.raises(wb.WorkbenchError, match="last layer differs"):
        as_hooked(body)


@pytest.mark.parametrize(
    ("status", "message"), [(404, "offers no model of that name"), (None, "Check the network")]
)
def test_a_hub_model_is_fetched_only_if_it_is_not_here(status, message, tmp_path, monkeypatch):
    def download(name, file, local_files_only=False, revision=None):
        if name == "org/here" and local_files_only:
            return tmp_path / file
        error = OSError("No answer")
        error.response = SimpleNamespace(status_code=status)
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    expected = find_base(tiny_base(tmp_path)).replace(name="org/here", commit=tmp_path.name)
    assert find_base("org/here") == expected
    with pytest.raises(wb.WorkbenchError, match=message):
        find_base("org/absent")
