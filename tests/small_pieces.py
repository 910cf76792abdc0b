"""Small tokenizers of both kinds."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from workbench.data.pieces import Pieces

TRAINING = [
    f"The {thing} was {how}, and we {verb} it."
    for thing in ("food", "service", "waiter")
    for how in ("great", "awful", "slow")
    for verb in ("loved", "hated")
]
FITTED = Pieces.fitted(TRAINING, max_length=400)


def hub_pieces(opening=(0,), closing=(0,), **options):
    """As GPT-2's: cased, and with one token for both ends and for padding."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    bytes_ = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>"], initial_alphabet=bytes_, show_progress=False
    )
    backend.train_from_iterator(TRAINING, trainer)
    return Pieces(100, backend.to_str(), opening, closing, 0, 400, **options)
