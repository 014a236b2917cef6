"""torch.compile's results are served, and never stale. These are for the CPU."""

import json

from harness.paths import REPOSITORY

TRAINING = """
import torch
torch.manual_seed(0)
model = torch.compile(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()))
model(torch.ones(4, 8)).backward(torch.ones(4, 8))
print([each.grad.sum().item() for each in model.parameters()])
"""

RANKS = """
import os, torch, torch.distributed as ranks
from torch.distributed._functional_collectives import all_reduce
import torch._inductor.config as config
config.cpp_cache_precompile_headers = False  # for one small kernel
rank = int(os.environ["RANK"])
ranks.init_process_group("gloo", init_method=os.environ["MEET"], rank=rank, world_size=2)
x = torch.ones(32, 32, requires_grad=True)
y = torch.compile(lambda x, w: (x @ w, all_reduce(w, "sum", ranks.group.WORLD)))(x, x.detach())
ranks.barrier()
y[0].backward(torch.ones(32, 32))
print("sums", y[1].sum().item(), x.grad.sum().item())
ranks.destroy_process_group()
"""

# What torch.compile found for each of a scenario's variants: AOT autograd's entry, only Inductor's
# graphs, or nothing. tests/programs/inductor_scenarios.py has the code.
SCENARIOS = {
    "helper": ["nothing", "all", "nothing"],
    "option": ["nothing", "all", "nothing"],
    "shapes": ["nothing", "nothing", "all", "all"],
    "switch": ["nothing", "all", "nothing"],
    "backward_formula": ["nothing", "graphs", "some graphs"],
    "result_layout": ["nothing", "graphs", "nothing"],
    "subclass": ["nothing", "graphs", "nothing"],
    "replaced_function": ["nothing", "graphs", "nothing"],
    "attention_switch": ["nothing", "all", "graphs"],
    "autocast": ["nothing", "all", "nothing"],
    "shard": [False, True, False],
    "cache_off": ["nothing", "nothing"],
    "all_caches_off": ["nothing", "nothing"],
    "replaced_checks": ["nothing", "nothing"],
    "own_lowering": ["nothing", "nothing"],
    "own_pattern": ["nothing", "nothing"],
    "tuning": [None, 4],
}


def test_only_what_is_unchanged_is_served_and_each_result_is_eager_modes(jobs):
    """One process runs them all, since each takes less time than importing PyTorch."""
    program = (REPOSITORY / "tests/programs/inductor_scenarios.py").read_text()
    assert json.loads(jobs.run(program).output) == SCENARIOS


def test_a_second_process_starts_no_compiler_and_traces_nothing(jobs):
    usual = {"TORCHINDUCTOR_VEC_ISA_OK": None, "ATEN_CPU_CAPABILITY": None}
    first = jobs.run(TRAINING, **usual)
    forbid = """
import torch._inductor.cpp_builder as builder, torch._functorch.aot_autograd as aot
run = builder.run_compile_cmd
builder.run_compile_cmd = lambda line, cwd: run(line, cwd) if " -E " in line else 1 / 0
aot.create_aot_state = None
"""
    second = jobs.run(before=forbid, **usual)
    assert any(".main.cpp: by the daemon" in line for line in second.errors.splitlines())
    assert (second.output, set(second.routes("inductor"))) == (first.output, {"hit"})


def test_two_ranks_with_a_collective_finish_though_only_one_hits(jobs, start_daemon):
    (jobs.folder / "job.py").write_text(RANKS)
    for turn, other in enumerate([jobs.socket, start_daemon().socket]):
        usual = {"MEET": f"file://{jobs.folder}/meet{turn}", "GLOO_SOCKET_IFNAME": "lo"}
        sockets = enumerate([jobs.socket, other])
        ranks = [jobs.start(RANK=rank, CUPJ_SOCKET=each, **usual) for rank, each in sockets]
        ranks = [rank.finish() for rank in ranks]
        assert all("sums 2048.0 32768.0\n" in rank.output for rank in ranks)
    assert [set(rank.routes("inductor")) for rank in ranks] == [{"hit"}, {"miss"}]


def test_paths_move_in_a_pickle_of_any_shape(jobs):
    program = """
import pickle, random, importlib.util
importlib.util.find_spec("torch")
from _cupj.inductor import move_paths
def tree(random, folder, depth=0):
    leaves = [folder + "k" * random.choice([1, 300]), "in /old/", b"/old/", "x" * 40000, 1.5]
    if depth == 3:
        return random.choice(leaves)
    shared = tree(random, folder, depth + 1)
    return {folder: shared, 1: [shared, tree(random, folder, depth + 1)]}
for seed in range(50):
    old, new = (tree(random.Random(seed), folder) for folder in ("/old/", "/n\u00e9w/place/"))
    moved = move_paths(pickle.dumps(old, 3 + seed % 3), "/old/", "/n\u00e9w/place/")
    print(pickle.loads(moved) == new)
"""
    assert jobs.run(program).output == "True\n" * 50
