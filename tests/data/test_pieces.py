import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_pieces import FITTED, TRAINING, hub_pieces

import workbench as wb
from workbench.data.pieces import Pieces, alphabet_from
from workbench.data.tokens import BOS, EOS, PAD

ODD = ["The Food was GREAT!", "ужасно 😀 寿司", "EOS <|endoftext|> BOS", 'he said "', "x\ud83d"]


def test_fitting_is_repeatable_and_sized_to_the_data():
    pieces = Pieces.fitted(TRAINING)
    assert pieces == Pieces.fitted(TRAINING[::-1])
    assert 259 < pieces.d_vocab < 330
    assert pieces.max_length == 64
    assert Pieces.fitted(["word " * 100]).max_length == 200
    assert pieces.split("The  Food was\nGREAT!") == ["The", " Food", " was", " GREAT", "!"]
    assert np.array_equal(*pieces.encode(["The \uff26ood was GREAT", "the food  was great "]))


@given(st.text(max_size=20) | st.sampled_from(ODD))
def test_any_text_has_a_row_of_ours_and_a_word_for_each_piece(text):
    (row,), count = FITTED.encode([text]), len(FITTED.split(text))
    assert (row.dtype, len(row), row[0], row[count + 1]) == (np.int16, 402, BOS, EOS)
    assert (row[1 : count + 1] > EOS).all()
    assert (row[count + 2 :] == PAD).all()
    places, words = FITTED.places(text)
    assert (len(places), words, set(places)) == (count, len(text.split()), set(range(words)))


@pytest.mark.parametrize("frame", [(0,), ()])
def test_a_hub_row_ends_by_its_length(frame):
    pieces = hub_pieces(frame, frame)
    rows, counts = pieces.encode(ODD), [len(pieces.token_labels(text)) for text in ODD]
    assert (rows.dtype, rows.shape[1]) == (np.int32, max(counts))
    assert pieces.batch(ODD).lengths.tolist() == counts
    assert (((rows == 0) & pieces.batch(ODD).mask).sum(1) == 2 * len(frame)).all()
    assert [pieces.join(pieces.split(text)) for text in ODD[:4]] == ODD[:4]
    assert pieces.fault_in("") == (None if frame else "is empty")


def test_white_space_is_kept_only_on_request():
    assert np.array_equal(*hub_pieces().encode(["a\n\nb", "a b"]))
    kept = hub_pieces(verbatim=True)
    assert kept.split("a\n\nb ") == ["a", "\n", "\n", "b", " "]
    assert kept.places("a\n\nb ")[0].tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("alphabet", [FITTED, hub_pieces(), wb.tasks.brackets.alphabet])
def test_an_alphabet_is_a_value(alphabet):
    copies = alphabet_from(json.loads(json.dumps(alphabet.record()))), pickle.dumps(alphabet)
    assert {alphabet, copies[0], pickle.loads(copies[1])} == {alphabet}


def test_refusals():
    with pytest.raises(wb.WorkbenchError, match="cannot be read"):
        Pieces(10, "{}")
    with pytest.raises(wb.WorkbenchError, match="no token 399"):
        hub_pieces(closing=(399,))
    with pytest.raises(wb.WorkbenchError, match="single words"):
        wb.HeadType.of_words("staff", ["wait staff"])


@pytest.mark.parametrize("pieces", [FITTED, hub_pieces(), hub_pieces((), ())])
def test_each_piece_takes_the_mark_of_its_word(pieces):
    text, staff = "Our (WAITRESS), no waiters 😀 staff...ok", ["waitress", "Staff", "waiter"]
    inside, outside = wb.HeadType.of_words("staff", staff).masks([text, "none here"], pieces)
    labels = np.array(pieces.token_labels(text))
    assert pieces.join(labels[inside[0, : len(labels)]]) == "(WAITRESS), staff...ok"
    assert pieces.join(labels[outside[0, : len(labels)]]) == "Our no waiters 😀"
    assert not (inside | outside)[1].any()
