import pytest

from oarlock import nn, static


def test_a_build_strategy_has_paddles_defaults_and_keeps_what_it_is_given():
    strategy = static.BuildStrategy()
    assert strategy.fuse_all_reduce_ops and strategy.enable_inplace and not strategy.fuse_adamw
    strategy.reduce_strategy, strategy.num_trainers = static.BuildStrategy.ReduceStrategy.Reduce, 1
    assert (strategy.reduce_strategy.value, static.BuildStrategy().reduce_strategy.value) == (1, 0)
    with pytest.warns(UserWarning, match="no drawing"):
        strategy.debug_graphviz_path = "graph"


@pytest.mark.parametrize(("name", "value"), [("num_trainers", 2), ("trainer_id", 1), ("async_mode", True)])
def test_a_build_strategy_refuses_several_trainers(name, value):
    with pytest.raises(NotImplementedError, match=name):
        setattr(static.BuildStrategy(), name, value)


def test_a_program_finds_its_parameters_by_name(main):
    layer = nn.Linear(3, 2)
    layer(static.data("x", [None, 3]))
    assert main.parameters_num() == 2
    assert main.get_all_parameter_values().keys() == {layer.weight.name, layer.bias.name}
    assert main.get_parameter_value_by_name(layer.bias.name) is layer.bias
    with pytest.raises(ValueError, match="no parameter 'x'"):
        main.get_parameter_value_by_name("x")


def test_global_seed_is_the_random_seed(main):
    main.global_seed(3)
    assert main.random_seed == 3
