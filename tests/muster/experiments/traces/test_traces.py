import gzip
import heapq
from random import Random

import pytest

from muster.experiments.results.files import jobs_csv
from muster.experiments.traces.loading import load_site, load_trace
from muster.experiments.traces.plan import Replay
from muster.experiments.traces.replay import replay
from muster.experiments.traces.table import read_lines
from muster.inputs.documents import dump_yaml
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from tests.support import node, pod, shared_data

JOBS = "name,submit,runtime,pods,gpus\na,0,100,3,8\nb,1,50.5,4,8\nc,2,200,1,8\nd,3,20,1,8\n"
ALIBABA = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time,scheduled_time
p0,1000,1024,1,460,T4|P100,LS,10,110,20
p1,1000,1024,1,1000,T4,BE,30,40,
p2,1000,1024,1,1000,A10,BE,30,40,30
"""


@pytest.fixture
def save(tmp_path):
    def save(content, name="trace"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def play(path, nodes=None, **options):
    trace = load_trace(path)
    run = replay(Replay(trace=trace, site=load_site(nodes, trace, ClusterConfig()), checked=True, **options))
    assert run.ok, run.checker
    assert "did not come to rest" not in str(run.checker)
    return run


def starts(run):
    return {job.name: round(job.start_s, 1) for job in run.jobs}


def swf(*jobs):
    return "".join(
        f"{n} {at} -1 {run} {size}" + " -1" * 13 + "\n" for n, (at, run, size) in enumerate(jobs, 1)
    )


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("fifo", {"a": 0, "b": 100, "c": 150.5, "d": 150.5}),
        ("priority", {"a": 0, "b": 202, "c": 2, "d": 100}),
        ("backfill", {"a": 0, "b": 100, "c": 150.5, "d": 3}),
    ],
)
def test_policies(save, policy, expected):
    assert starts(play(save(JOBS), "4", policy=policy)) == expected


def test_largest_first(save):
    path = save(swf((0, 100, 4), (1, 10, 2), (2, 10, 3)))
    assert starts(play(path, policy="largest-first")) == {"1": 0, "2": 110, "3": 100}


def test_fifo_agrees_with_a_plain_model(save):
    random = Random(1)
    times = sorted(random.randrange(3000) for _ in range(80))
    jobs = [(at, random.choice([0, 1, 30, 400]), random.choice([1, 2, 8])) for at in times]
    free_at, start, waits = [0.0] * 8, 0.0, []
    for at, run_s, size in jobs:
        start = max(start, (at - times[0]) / 2, *(heapq.heappop(free_at) for _ in range(size)))
        free_at = sorted(free_at + [start + run_s] * size)
        waits.append(start - (at - times[0]) / 2)
    run = play(save(gzip.compress(swf(*jobs).encode())), "8", policy="fifo", arrival_scale=0.5)
    assert [job.wait_s for job in run.jobs] == pytest.approx(waits, abs=0.01)


def test_skipped_jobs_are_named_and_hold_up_nothing(save):
    run = play(save("; MaxProcs: 4\n" + swf((0, 5, 5), (1, -1, 1), (2, 5, 4))), policy="fifo")
    assert starts(run) == {"3": 2}
    assert run.notes[0] == "1 job skipped: no run time (first: line 3)" and "too large" in run.notes[1]


def test_evicted_job_starts_over(save):
    run = play(save("name,submit,runtime,gpus,priority\nlow,0,100,8,0\nhigh,40,10,8,9\n"), "1")
    low = run.jobs[0]
    assert (low.outcome, low.resubmits, round(low.end_s), round(low.lost)) == ("succeeded", 1, 150, 320)
    assert (run.results["evictions"]["preempted"], run.results["evictions"]["wasted"]) == (1, 0)


def test_alibaba_pods_keep_to_their_models(save):
    save(
        "sn,cpu_milli,memory_mib,gpu,model\nn0,8000,8192,1,T4\nn1,8000,8192,8,G2\n",
        "openb_node_list_all_node.csv",
    )
    run = play(save(ALIBABA))
    assert starts(run) == {"p0": 0, "p1": 90}
    assert [
        word in note
        for word, note in zip(("rounded up", "never scheduled", "too large"), run.notes, strict=True)
    ] == [True] * 3


def test_dump_supplies_nodes_and_the_pods_on_them(save):
    taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    items = [node("n0", 8, taints=taints), node("n1", 8), pod("resident", 8, nodeName="n1"), pod("waits", 8)]
    dump = save(dump_yaml({"apiVersion": "v1", "kind": "List", "items": items}), "dump.yaml")
    run = play(save("name,submit,runtime,gpus\na,0,10,8\nb,0,10,8\n"), str(dump))
    assert starts(run) == {"a": 0, "b": 10} and run.results["usage"]["utilisation"] == pytest.approx(
        1, abs=0.01
    )


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + JOBS.replace("\n", "\r\n").encode(),
        JOBS.replace(",", "\t").encode("utf-16"),
        "sep=;\nJobs in March;;\n\n"
        + JOBS.replace(",", ";").replace("50.5", "50,5").replace("\n", "\n;;;;\n"),
        JOBS.replace("name,submit,runtime", ' Name ,"Submit Time", RUN_TIME').replace("200", "00:03:20"),
    ],
)
def test_files_as_people_save_them(save, content):
    assert load_trace(save(content)).jobs == load_trace(save(JOBS)).jobs


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "5 €", "„Fuß“"])  # In cp1252, the end of the last is valid UTF-8.
def test_a_short_table_keeps_its_letters_in_each_encoding(save, name, encoding):
    text = f"name,submit,runtime\n{name},0,1\n"
    assert read_lines(save(text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_empty_table_is_read_without_a_warning(save, caplog, encoding):
    assert (read_lines(save("".encode(encoding))), caplog.messages) == ("", [])


def test_a_table_opens_even_with_bytes_that_cp1252_lacks(save):
    assert len(load_trace(save(b"name,submit,runtime,user\na,0,1,\x81\x8d\n")).jobs) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JOBS.replace("200", "soon"), 'line 4: runtime: invalid value "soon"'),
        (JOBS.replace("200", '"1,200"'), "line 4: runtime: .* thousands or decimals"),
        ("submit;runtime\n0;1.200\n", "line 2: runtime: .* thousands or decimals"),
        ("submit,runtime,required_topology\n0,1,a..b/c\n", "line 2: required_topology: "),
        (JOBS.replace(",3,8", ",2.5,8"), "line 2: pods: .* whole number"),
        (JOBS.replace("50.5", "50,5"), "line 3: has 6 cells"),
        (JOBS.replace("b,1", '"b,1'), "line 3: "),
        (JOBS + "Total,6,370.5,9,32\n", "line 6: looks like a row of totals"),
        (JOBS.replace("runtime", "length"), "line 1: the header has no column runtime"),
        (swf((0, 1, 1), (1, "nan", 1)), "line 2: field 4"),
        (gzip.compress(JOBS.encode(), mtime=0)[:-9], "cannot be read"),
        (b"PK\3\4\0\0", "not a text file"),
        ("", "is neither"),
    ],
)
def test_bad_files_say_where_and_why(save, content, message):
    with pytest.raises(BadInput, match=message):
        load_trace(save(content))


def test_an_empty_node_file_is_refused(save):
    trace = load_trace(save(JOBS))
    with pytest.raises(BadInput, match="holds no nodes"):
        load_site(str(save("", "nodes.csv")), trace, ClusterConfig())


def test_names_are_no_formulas_in_the_csv(save):
    rows = jobs_csv(play(save("name,class,submit,runtime\n=1+1,@x,0,1\n"))).splitlines()
    assert rows[1].startswith("'=1+1,'@x,1,0,1,0,0,1,0,succeeded")


def test_public_traces_load_whole():
    nasa = load_trace(shared_data("traces/NASA-iPSC-1993-3.1-cln.swf.gz"))
    assert (len(nasa.jobs), sum(job.gang.size for job in nasa.jobs), nasa.processors) == (
        18_239,
        309_953,
        128,
    )
    alibaba = load_trace(shared_data("traces/openb_pod_list_default.csv"))
    assert (len(alibaba.jobs), len(load_site(None, alibaba, ClusterConfig()).nodes)) == (8152, 1523)
