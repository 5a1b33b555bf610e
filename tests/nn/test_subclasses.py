"""The private members of layers that projects read and override."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn


@pytest.mark.parametrize(
    ("options", "padding", "algorithm"),
    [
        ({"padding": 1}, [1, 1], "EXPLICIT"),
        ({"padding": [1, 2, 3, 4]}, [1, 2, 3, 4], "EXPLICIT"),
        ({"padding": "same"}, [0, 0], "SAME"),
        ({"padding": 1, "padding_mode": "reflect"}, [0, 0], "EXPLICIT"),
    ],
)
def test_a_convolution_shows_its_resolved_padding(options, padding, algorithm):
    conv = nn.Conv2D(2, 2, 3, **options)
    assert (conv._updated_padding, conv._padding_algorithm, conv._op_type) == (padding, algorithm, "conv2d")


def test_a_convolution_gives_its_padding_as_pad_takes_it():
    assert nn.Conv2D(2, 2, 3, padding=[1, 2], padding_mode="reflect")._reversed_padding_repeated_twice == [2, 2, 1, 1]


def test_attention_uses_overridden_projections():
    class Uniform(nn.MultiHeadAttention):
        def _prepare_qkv(self, query, key, value, cache=None):
            queries, keys, values = super()._prepare_qkv(query, key, value, cache)
            return queries * 0, keys, values

    _, weights = Uniform(4, 2, need_weights=True)(paddle.randn([1, 5, 4]))
    np.testing.assert_allclose(weights, np.full([1, 2, 5, 5], 0.2), rtol=1e-6)


def test_layers_keep_their_arguments_under_both_names():
    shuffle = nn.PixelShuffle(2, name="up")
    assert (shuffle._upscale_factor, shuffle.upscale_factor, shuffle._data_format, shuffle.name) == (2, 2, "NCHW", "up")


def test_a_beam_search_with_its_own_step_finds_the_same_tokens():
    class OwnStep(nn.BeamSearchDecoder):
        def step(self, time, inputs, states):
            rows = inputs.reshape([self.batch_size * self.beam_size, -1])
            out, hidden = self.cell(rows, self._merge_batch_beams(states.cell_states))
            logits, hidden = self._split_batch_beams(self.output_fn(out)), self._split_batch_beams(hidden)
            found, states = self._beam_search_step(time=time, logits=logits, next_cell_states=hidden, beam_state=states)
            return found, states, self.embedding_fn(found.predicted_ids), states.finished

    arguments = nn.GRUCell(3, 4), 0, 1, 2, nn.Embedding(5, 3), nn.Linear(4, 5)
    own, plain = OwnStep(*arguments), nn.BeamSearchDecoder(*arguments)
    converted = paddle.jit.to_static(lambda state: nn.dynamic_decode(own, state, 2)[0])
    for batch in (2, 3):
        state = paddle.randn([batch, 4])
        expected = nn.dynamic_decode(plain, state, 2)[0].tolist()
        assert converted(state).tolist() == nn.dynamic_decode(own, state, 2)[0].tolist() == expected
