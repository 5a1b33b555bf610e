"""Recurrent layers against a NumPy recurrence, and decoding against an exhaustive search."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, log_softmax
from support.layers import converted
from support.modes import MODES

from oarlock import nn, to_tensor
from oarlock.core.pytree import leaves

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def step(cell, x, h, c):
    a, b = cell.weight_ih.numpy() @ x + cell.bias_ih.numpy(), cell.weight_hh.numpy() @ h + cell.bias_hh.numpy()
    if isinstance(cell, nn.LSTMCell):
        i, f, g, o = np.split(a + b, 4)
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
        return h @ cell.weight_ho.numpy() if cell.proj_size else h, c
    if isinstance(cell, nn.GRUCell):
        r, z, _ = np.split(expit(a + b), 3)
        return z * h + (1 - z) * np.tanh(np.split(a, 3)[2] + r * np.split(b, 3)[2]), c
    return np.tanh(a + b) if cell.activation == "tanh" else np.maximum(a + b, 0), c


def recurrence(network, sequence):
    """The outputs and the final hidden states of one sequence."""
    finals = []
    for layer in network:
        halves = []
        for cell, order in zip(layer.children(), (1, -1)):
            h, c, outputs = np.zeros(cell.weight_hh.shape[1]), 0, []
            for x in sequence[::order]:
                h, c = step(cell, x, h, c)
                outputs.append(h)
            halves.append(outputs[::order])
            finals.append(h)
        sequence = np.hstack(halves)
    return sequence, finals


NETWORKS = {
    "lstm": lambda: nn.LSTM(3, 4, 2, "bidirect", time_major=True),
    "projected": lambda: nn.LSTM(3, 4, 2, time_major=True, proj_size=2),
    "gru": lambda: nn.GRU(3, 4, direction="bidirectional"),
    "elman": lambda: nn.SimpleRNN(3, 4, 2, activation="relu", bias_ih_attr=False),
}


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("name", NETWORKS)
def test_padded_sequences_give_what_each_gives_alone(name, mode):
    network, batch, lengths = NETWORKS[name](), normal(2, 4, 3), [2, 4]
    axes = (1, 0, 2) if network.time_major else (0, 1, 2)
    with mode as convert:
        outputs, states = converted(convert, network)(to_tensor(batch.transpose(axes)), None, to_tensor(lengths))
    for row, (found, length) in enumerate(zip(outputs.numpy().transpose(axes), lengths)):
        expected, finals = recurrence(network, batch[row, :length])
        np.testing.assert_allclose(found, np.pad(expected, [(0, 4 - length), (0, 0)]), atol=1e-5)
        np.testing.assert_allclose(next(leaves(states)).numpy()[:, row], finals, atol=1e-5)


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_gradients_match_finite_differences(kind, mode):
    network, batch = kind(3, 4, time_major=True), normal(3, 2, 3)
    with mode as convert:
        converted(convert, network)(to_tensor(batch))[0].sum().backward()
    weight, totals = network.weight_hh_l0, []
    start, direction = weight.numpy(), normal(*weight.shape)
    for shift in (0.01, -0.01):
        weight.set_value(start + shift * direction)
        totals.append(sum(recurrence(network, sequence)[0].sum() for sequence in batch.swapaxes(0, 1)))
    assert np.vdot(weight.grad.numpy(), direction) == pytest.approx((totals[0] - totals[1]) / 0.02, abs=2e-3)


def test_final_states_continue_a_sequence():
    network, x = nn.LSTM(3, 4, 2), to_tensor(normal(2, 5, 3))
    rest, _ = network(x[:, 2:], network(x[:, :2])[1])
    np.testing.assert_allclose(rest.numpy(), network(x)[0].numpy()[:, 2:], atol=1e-6)


def test_state_dict_has_paddles_keys():
    roles = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
    flat = [f"{role}_l0{suffix}" for suffix in ("", "_reverse") for role in roles]
    network = nn.LSTM(3, 4, direction="bidirect")
    assert list(network.state_dict()) == flat + [f"0.cell_{way}.{role}" for way in ("fw", "bw") for role in roles]
    assert [name for name, _ in network.named_parameters()] == flat


def test_dropout_acts_between_layers_and_only_in_training():
    x, deep, shallow = to_tensor(normal(4, 5, 3)), nn.GRU(3, 8, 2, dropout=0.5), nn.GRU(3, 8, dropout=0.5)
    assert shallow(x)[0].tolist() == shallow(x)[0].tolist()
    assert deep(x)[0].tolist() != deep(x)[0].tolist()
    deep.eval()
    assert deep(x)[0].tolist() == deep(x)[0].tolist()


class RunningSum(nn.RNNCellBase):
    state_shape = (1,)

    def forward(self, inputs, states, scale):
        return {"before": states}, states + inputs * scale


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_any_cell_runs_with_nested_outputs_and_keywords(mode):
    network = nn.RNN(RunningSum(), is_reverse=True, time_major=True)
    with mode as convert:
        outputs, final = convert(network)(to_tensor([[[1.0]], [[2.0]], [[4.0]]]), scale=10)
    assert (outputs["before"].flatten().tolist(), final.item()) == ([60, 40, 0], 70)


def test_a_hook_on_a_cell_sees_every_step():
    cell, calls = nn.GRUCell(3, 4), []
    cell.register_forward_post_hook(lambda layer, inputs, outputs: calls.append(inputs[0].shape))
    nn.RNN(cell)(to_tensor(normal(2, 5, 3)))
    assert calls == [[2, 3]] * 5


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="direction"):
        nn.LSTM(3, 4, direction="backward")
    with pytest.raises(ValueError, match="an initial state must have shape"):
        nn.GRU(3, 4, 2)(to_tensor(normal(2, 5, 3)), to_tensor(normal(1, 2, 4)))


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_wide_beam_finds_the_likeliest_sentences(mode):
    start, end, follows = 0, 2, log_softmax(normal(3, 3), 1)
    decoder = nn.BeamSearchDecoder(lambda tokens, state: (to_tensor(follows)[tokens], state), start, end, beam_size=9)
    with mode as convert:
        search = convert(lambda state: nn.dynamic_decode(decoder, state, max_step_num=2, return_length=True))
        tokens, states, lengths = search(to_tensor(normal(2, 1)))

    def score(sentence):
        pairs = itertools.pairwise([start, *sentence])
        return sum(follows[a, b] if a != end else 0 if b == end else -np.inf for a, b in pairs)

    best = sorted(itertools.product(range(3), repeat=3), key=score, reverse=True)[:9]
    found = list(map(tuple, tokens.numpy()[0].T))
    assert len(set(found)) == 9
    np.testing.assert_allclose(list(map(score, found)), list(map(score, best)), atol=1e-5)  # some sentences tie
    np.testing.assert_allclose(states.log_probs.numpy()[0], list(map(score, best)), atol=1e-5)
    assert lengths.tolist()[0] == [sentence.index(end) + 1 if end in sentence else 3 for sentence in found]


def test_states_and_inputs_of_the_wrong_form_are_refused():
    x, state = to_tensor(normal(2, 5, 3)), to_tensor(normal(1, 2, 4))
    with pytest.raises(ValueError, match=r"\(hidden, memory\) pair"):
        nn.LSTM(3, 4)(x, state)  # with a batch of two, its rows would unpack as a pair
    with pytest.raises(ValueError, match=r"must have shape \[1, 2, 4\]"):
        nn.LSTM(3, 4)(x, (state, state[..., :1]))
    with pytest.raises(ValueError, match=r"must have shape \[2, 5, 6\]"):
        nn.GRU(6, 4)(x)
    with pytest.raises(ValueError, match="num_layers"):
        nn.GRU(3, 4, 0)


def test_a_lone_state_may_come_in_a_list():
    network, x, state = nn.GRU(3, 4), normal(1, 1, 3), normal(1, 1, 4)
    _, final = network(to_tensor(x), [to_tensor(state)])
    np.testing.assert_allclose(final.numpy()[0, 0], step(network[0].cell, x[0, 0], state[0, 0], 0)[0], atol=1e-5)


def test_a_cell_may_give_its_states_their_own_dtypes():
    class Counting(nn.RNNCellBase):
        state_shape, state_dtype = ((2,), (1,)), ("float64", "int32")

    states = Counting().get_initial_states(to_tensor(normal(3, 4)))
    assert [(state.shape, state.numpy().dtype) for state in states] == [([3, 2], "float64"), ([3, 1], "int32")]
