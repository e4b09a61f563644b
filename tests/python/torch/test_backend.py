"""torch.compile(backend="irc")."""

import copy
import gc
import multiprocessing
import warnings

import irc_compiler as irc
import numpy as np
import pytest
import torch
from irc_compiler.backend import segment

pytestmark = pytest.mark.filterwarnings("error::irc_compiler.Note")
X = torch.randn(3, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """How many weights each compile of the test has packed."""
    packed, compile_code = [], segment.Code.__init__

    def counted(self, *arguments):
        compile_code(self, *arguments)
        packed.append(len(self.packed))

    monkeypatch.setattr(segment.Code, "__init__", counted)
    torch._dynamo.reset()
    torch.manual_seed(0)
    return packed


def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 4))


def compiled(function, **options):
    return torch.compile(function, backend="irc", fullgraph=True, **options)


@torch.no_grad()
def test_weights_are_packed_once(compiles):
    model = network()
    fast = compiled(model)
    for x in (X, 2 * X, X.T.contiguous().T):
        torch.testing.assert_close(fast(x), model(x))
    assert compiles == [4, 4]  # PyTorch traces again for the other strides.


def replace(model):
    model[0].weight = torch.nn.Parameter(torch.randn(16, 8))


def swap_data(model):
    model[2].weight.data = torch.randn(4, 16)


def step(model):
    model[2].weight.grad = torch.ones(4, 16)
    torch.optim.AdamW([model[2].weight], lr=0.1, fused=True).step()


CHANGES = {
    "in place": lambda model: model[2].weight.mul_(2),
    "data": lambda model: model[2].weight.data.mul_(2),
    "one element": lambda model: model[2].weight.data[3, 15].add_(1),
    "numpy": lambda model: np.copyto(model[2].bias.detach().numpy(), model[2].bias.detach().numpy() + 1),
    "storage": lambda model: model[2].bias.untyped_storage().copy_(torch.randn(4).untyped_storage()),
    "state dict": lambda model: model.load_state_dict(network().state_dict()),
    "assigned": lambda model: model.load_state_dict(network().state_dict(), assign=True),
    "replaced": replace,
    "swapped": swap_data,
    "optimiser": step,
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_changed_parameter_never_gives_a_stale_answer(change):
    model = network()
    fast = compiled(model)
    for _ in range(5):
        before = fast(X)
        CHANGES[change](model)
        after = fast(X)
        torch.testing.assert_close(after, model(X))
        assert not torch.equal(before, after)


@pytest.mark.parametrize("owner", ["numpy", "view taken before", "file", "shared"])
@torch.no_grad()
def test_a_write_by_another_owner_of_the_memory_is_noticed(owner, tmp_path):
    model = network()
    if owner == "numpy":
        model[2].bias.data = torch.from_numpy(np.zeros(4, np.float32))
    elif owner == "file":
        torch.save(model.state_dict(), tmp_path / "weights.pt")
        model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    elif owner == "shared":
        model.share_memory()
    view = model[2].bias.detach().numpy()
    fast = compiled(model)
    before = fast(X), fast(X)
    view += 1
    torch.testing.assert_close(fast(X), before[1] + 1)


@torch.no_grad()
def test_a_write_to_a_mapped_file_is_noticed(tmp_path):
    model, path = network(), tmp_path / "bias"
    np.zeros(4, np.float32).tofile(path)
    model[2].bias.data = torch.from_file(str(path), size=4)
    fast = compiled(model)
    before = fast(X)
    with path.open("r+b") as file:
        np.ones(4, np.float32).tofile(file)
    torch.testing.assert_close(fast(X), before + 1)


@torch.no_grad()
def test_modules_of_one_structure_keep_their_own_weights(compiles):
    models = [network(), network()]
    tied = copy.deepcopy(models[0])
    tied[0].weight = models[0][0].weight
    tied[2].bias.add_(1)
    for model in [*models, *models, tied, models[0]]:
        torch.testing.assert_close(compiled(model)(X), model(X))
    assert compiles[:2] == [4, 4]


@torch.no_grad()
def test_weights_that_keep_changing_stop_costing_compiles(compiles):
    model = network()
    fast = compiled(model)
    for _ in range(30):
        for parameter in model.parameters():
            parameter.add_(0.01)
        torch.testing.assert_close(fast(X), model(X))
    assert compiles == [4] * (segment.PROMPT_REPACKS + 1) + [0]


@torch.no_grad()
def test_packed_weights_go_with_their_module():
    model = network()
    compiled(model)(X)
    count = lambda: sum(type(each) is segment.Code for each in gc.get_objects())  # noqa: E731
    gc.collect()
    before = count()
    del model
    gc.collect()
    assert count() == before - 1


@torch.no_grad()
def test_changing_sizes_compile_once(compiles):
    def function(x):
        y = model(x)
        return y[1:].reshape(-1) / x.shape[0], x.shape[0] + 1

    model = network()
    fast = compiled(function, dynamic=True)
    for rows in (3, 5, 17, 200):
        x = torch.randn(rows, 8)
        torch.testing.assert_close(fast(x), function(x))
    assert len(compiles) == 1


@torch.no_grad()
def test_what_irc_lacks_runs_in_pytorch_with_one_warning(compiles):
    def function(x):
        waves = torch.special.bessel_j0(x.sin())
        return torch.linalg.svdvals(waves[:, : x.shape[0]].exp()).cos() + x.sum()

    fast = compiled(function, dynamic=True)
    with pytest.warns(irc.Note) as caught:
        for x in (X, torch.randn(4, 10)):
            torch.testing.assert_close(fast(x), function(x), rtol=1e-4, atol=1e-4)
    (note,) = [str(each.message) for each in caught if each.category is irc.Note]
    assert "bessel" in note and "svd" in note and "sin" not in note
    assert len(compiles) == 3


@torch.no_grad()
def test_complex_tensors_cross_the_border_in_any_layout(compiles):
    def function(x, turns):
        return torch.view_as_complex(x.reshape(3, 4, 2)) * turns, turns * turns

    turns = torch.randn(4, 3, dtype=torch.complex64).T
    torch.testing.assert_close(compiled(function)(X, turns), function(X, turns), check_stride=True)
    assert len(compiles) == 1


@torch.no_grad()
def test_a_result_with_gaps_is_left_to_pytorch_only_where_it_leaves_irc():
    def scattered(x):
        return torch.slice_scatter(x[:, ::2], x[:1, :4].exp(), 0, 0, 1)

    torch.testing.assert_close(compiled(lambda x: scattered(x) + 1)(X), scattered(X) + 1)
    with warnings.catch_warnings(action="ignore", category=irc.Note):
        torch.testing.assert_close(compiled(scattered)(X), scattered(X), check_stride=True)


@torch.no_grad()
def test_random_numbers_are_those_of_eager_mode():
    def function(x):
        return torch.nn.functional.dropout(x.exp(), 0.5) + torch.rand_like(x)

    with warnings.catch_warnings(action="ignore"):
        torch.manual_seed(1)
        got = compiled(function)(X)
    torch.manual_seed(1)
    torch.testing.assert_close(got, function(X))


@torch.no_grad()
def test_outputs_have_eager_modes_strides_and_aliases_and_inputs_are_mutated():
    def function(image, count):
        count.add_(1)
        y = convolution(image).relu()
        return y, y[:, 1], image.transpose(0, 1), torch.ones(2)

    convolution = torch.nn.Conv2d(3, 4, 3)
    image, count = torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last), torch.zeros(())
    fast = compiled(function)
    got, want = fast(image, count), function(image, count)
    torch.testing.assert_close(got, want, check_stride=True)
    assert count == 2 and got[1].data_ptr() == got[0][:, 1].data_ptr() and got[2].data_ptr() == image.data_ptr()
    got[3].zero_()
    assert fast(image, count)[3].tolist() == [1, 1]


def test_training_gives_eager_modes_results_gradients_and_statistics():
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(), torch.nn.MaxPool2d(2)]
    theirs = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(16, 2), torch.nn.LayerNorm(2, eps=0.1))
    ours, image = copy.deepcopy(theirs), torch.randn(5, 3, 6, 6)
    for model, run in ((theirs, theirs), (ours, compiled(ours))):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimiser.zero_grad()
            with warnings.catch_warnings(action="ignore", category=irc.Note):
                run(image)[:, 0].square().mean().backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close([each.grad for each in ours.parameters()], [each.grad for each in theirs.parameters()])


def test_inference_mode_and_autocast():
    model = network()
    with torch.inference_mode():
        torch.testing.assert_close(compiled(model)(X), model(X))
        made_here = network()
        fast = compiled(made_here)
        fast(X)
        made_here[0].bias.add_(1)
        torch.testing.assert_close(fast(X), made_here(X))
    with torch.no_grad(), torch.autocast("cpu"):
        torch.testing.assert_close(compiled(model)(X), model(X), rtol=2e-2, atol=2e-2)


@torch.no_grad()
def test_an_index_outside_its_axis_is_an_error():
    fast = compiled(torch.nn.Embedding(5, 2))
    fast(torch.tensor([4]))
    with pytest.raises(irc.Error, match="5"):
        fast(torch.tensor([5]))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="unknown option 'thread'"):
        compiled(network(), options={"thread": 1})(X)


inherited = []


@torch.no_grad()
def in_child(_):
    return inherited[0](torch.ones(256, 256))[0, 0].item()


@torch.no_grad()
def test_a_forked_child_calls_a_model_that_has_run_on_pytorchs_threads():
    inherited[:] = [irc.compile(irc.parse("def @main(%a: Tensor[(256, 256), float32]) { nn.dense(%a, %a) }"))]
    assert inherited[0](torch.ones(256, 256))[0, 0] == 256
    with multiprocessing.get_context("fork").Pool(1, torch.set_num_threads, (1,)) as pool:
        assert pool.map_async(in_child, [0]).get(120) == [256]
