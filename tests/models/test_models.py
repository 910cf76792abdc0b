import warnings

import numpy as np
import pytest
import torch
from conftest import python
from safetensors.torch import load_file
from torch import nn
from transformer_lens import HookedTransformer
from transformers import GPT2Config, GPT2Model

import workbench as wb
from workbench.models.build import from_weights, weights_of
from workbench.models.config import ModelConfig
from workbench.models.head_count import heads_fall_in_two
from workbench.models.mingpt import mingpt_init, to_lens_names


@pytest.mark.parametrize(("n_layers", "n_heads"), [(1, 2), (2, 4), (3, 2)])
def test_parity_with_gpt2(n_layers, n_heads, strings):
    config = ModelConfig(n_layers=n_layers, n_heads=n_heads)
    generator = torch.Generator().manual_seed(0)
    state = {
        name: tensor + 0.1 * torch.randn(tensor.shape, generator=generator)
        for name, tensor in mingpt_init(config, 7, wb.tasks.brackets.alphabet).items()
    }
    sizes = {"vocab_size": 5, "n_positions": 42, "n_embd": 64, "bos_token_id": 0, "eos_token_id": 2}
    gpt2 = GPT2Model(GPT2Config(n_layer=n_layers, n_head=n_heads, **sizes)).eval()
    gpt2.load_state_dict(
        {  # GPT-2 keeps its linear weights as (in, out).
            name.removeprefix("transformer."): t.T if ".c_" in name and t.ndim == 2 else t
            for name, t in state.items()
            if name != "lm_head.weight"
        }
    )
    ours = from_weights(config, {n: t.numpy() for n, t in to_lens_names(state, config).items()})
    tokens = wb.tokenize(strings)
    expected = gpt2(tokens).last_hidden_state @ state["lm_head.weight"][:2].T
    torch.testing.assert_close(ours(tokens), expected, atol=2e-5, rtol=1e-4)


def mingpt_checkpoint(model, folder):
    state = load_file(wb.export_model(model, folder) / "model.safetensors")
    del state["score.weight"]
    return {name: t.T if ".c_" in name and t.ndim == 2 else t for name, t in state.items()}


def test_from_mingpt_refuses_a_count_of_heads_that_fits_far_worse(paper, tmp_path):
    runs = paper.query("n_layers == 1 and n_heads == 2 and weight_decay == 0").runs
    model = paper.model(runs["run_id"].iloc[0])
    state = mingpt_checkpoint(model, tmp_path / "trained")
    np.testing.assert_equal(weights_of(wb.from_mingpt(state, 2)), weights_of(model))
    with pytest.raises(wb.WorkbenchError, match="n_heads=1 .* far more with 2"):
        wb.from_mingpt(state, 1)
    untrained = mingpt_checkpoint(wb.build_model(1, 2, d_model=8), tmp_path / "untrained")
    assert wb.from_mingpt(untrained, 4).cfg.n_heads == 4


def test_from_mingpt_tells_four_heads_from_two_that_do_as_well(paper, tmp_path):
    runs = paper.query("n_layers == 2 and n_heads == 4 and weight_decay == 0.001").runs
    state = mingpt_checkpoint(paper.model(runs["run_id"].iloc[0]), tmp_path)
    assert wb.from_mingpt(state, 4).cfg.n_heads == 4
    with pytest.raises(wb.WorkbenchError, match="trained with more heads, such as 4"):
        wb.from_mingpt(state, 2)


def test_the_heads_of_trained_runs_are_not_taken_for_two_each(paper):
    for run in paper.runs.groupby(["n_layers", "n_heads", "weight_decay"]).head(1).itertuples():
        assert not heads_fall_in_two(paper.members[run.run_id].weights(), run.n_layers)


def test_the_authors_initial_weights():
    model = wb.build_model(2, 2, seed=365)
    assert type(model) is HookedTransformer
    embedding, mlp_out = model.W_E[0, :3].tolist(), model.W_out[1, :3, 0].tolist()
    assert embedding == pytest.approx([-0.00208917, 0.02726097, 0.00210874], abs=1e-8)
    assert mlp_out == pytest.approx([0.00544067, 0.00534454, 0.00523776], abs=1e-8)


@pytest.mark.parametrize(("n_layers", "d_model"), [(1, 64), (3, 64), (2, 96)])
def test_each_weight_family_has_its_intended_scale(n_layers, d_model):
    for name, array in weights_of(wb.build_model(n_layers, 4, d_model=d_model)).items():
        family = name.rsplit(".", 1)[1]
        if family.startswith("W_"):
            std = 0.02 / (2 * n_layers) ** 0.5 if family in ("W_O", "W_out") else 0.02
            assert array.std() == pytest.approx(std, rel=4 / (2 * array.size) ** 0.5), name
        else:
            assert (array == (family == "w")).all(), name


def test_building_needs_a_seed_and_leaves_random_state_alone(tiny):
    """In a new process, since importing TransformerLens is part of the first build.

    Importing rich draws once from `random`, and some releases of transformers import it.
    """
    python(
        "import random, rich.style, numpy as np, torch, workbench as wb\n"
        "def states():\n"
        "    return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()\n"
        f"before, pop = states(), wb.load_population({str(tiny.path)!r})\n"
        "pop.model(pop.runs.run_id[0]), wb.build_model(), wb.build_lstm()\n"
        "import pytest\n"  # Here, since the tests' own type checks would refuse it first.
        "for build in wb.build_model, wb.build_lstm:\n"
        "    pytest.raises(wb.WorkbenchError, build, seed=None).match('seed')\n"
        "assert states() == before and torch.is_grad_enabled()"
    )


def test_the_deprecation_warning_is_silenced_only_while_we_build():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = wb.build_model()
        with pytest.raises(DeprecationWarning):
            HookedTransformer(model.cfg)


def test_missing_misshapen_and_nan_tensors_are_refused(model):
    config, weights = ModelConfig(n_layers=2, n_heads=2), weights_of(model)
    name = "blocks.1.mlp.b_in"
    with pytest.raises(wb.WorkbenchError, match=f"Missing.*{name}"):
        from_weights(config, {k: v for k, v in weights.items() if k != name})
    with pytest.raises(wb.WorkbenchError, match=f"{name} has shape"):
        from_weights(config, {**weights, name: np.zeros(1)})
    with pytest.raises(wb.WorkbenchError, match=f"{name} holds NaN"):
        from_weights(config, {**weights, name: np.full(256, np.nan)})


def test_the_lstm_is_torchs_default_one_read_after_the_padding(strings):
    with torch.random.fork_rng():
        torch.manual_seed(5)
        embed, lstm, out = nn.Embedding(5, 64), nn.LSTM(64, 32, 2), nn.Linear(32, 2)
    expected = out(lstm(embed(wb.tokenize(strings).T))[0][41]).softmax(-1)[:, 1]
    torch.testing.assert_close(wb.predict(wb.build_lstm(2, 32, seed=5), strings), expected.detach())


def test_the_lstm_runs_without_cudnn_and_leaves_it_on_for_others():
    model, seen = wb.build_lstm(1, 8), []
    model.lstm.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cudnn.enabled))
    wb.predict(model, ["()"])
    with pytest.raises(IndexError):
        model(torch.tensor([[99]]))
    assert seen == [False] and torch.backends.cudnn.enabled


@pytest.mark.parametrize("function", ["eos_attention", "head_scores", "ablate"])
def test_attention_functions_refuse_an_lstm(function):
    with pytest.raises(wb.WorkbenchError, match="an LSTM has none"):
        if function == "ablate":
            wb.ablate(wb.build_lstm(1, 8)).__enter__()
        getattr(wb, function)(wb.build_lstm(1, 8), ["()"])


def test_tables_and_help_do_not_import_torch(tiny):
    python(
        "import sys, workbench as wb, workbench.train.__main__\n"
        f"pop = wb.load_population({str(tiny.path)!r}); pop.data.id.strings; pop.margins()\n"
        "assert not {'torch', 'transformer_lens', 'numba'} & set(sys.modules)"
    )


def test_seeds_that_agree_in_32_bits_give_different_weights():
    assert not torch.equal(wb.build_model(seed=1).W_E, wb.build_model(seed=2**32 + 1).W_E)
