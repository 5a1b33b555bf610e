import oarlock as paddle


def test_a_clone_sets_the_same_mode():
    with paddle.no_grad().clone():
        assert not paddle.is_grad_enabled()
        with paddle.enable_grad().clone():
            assert paddle.is_grad_enabled()
    with (on := paddle.set_grad_enabled(True)), paddle.no_grad():
        with on.clone():
            assert paddle.is_grad_enabled()
        assert not paddle.is_grad_enabled()
