"""The rows here are made up, in the layouts that the publishers document."""

import gzip
import io
import json
import tarfile

import pytest

from muster.experiments.results import text
from muster.experiments.traces.job_csv import parse_columns
from muster.experiments.traces.loading import load_site, load_trace
from muster.experiments.traces.plan import Replay
from muster.experiments.traces.replay import replay
from muster.inputs.documents import dump_yaml
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from tests.support import shared_data

HELIOS = """\
job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue
1,uA,vcX,16,64,2,COMPLETED,2020-06-09 18:00:00,2020-06-09 18:01:00,2020-06-09 19:01:00,3600,60
2,uB,vcY,0,4,1,FAILED,2020-06-09 18:00:10,2020-06-09 18:00:10,2020-06-09 18:00:20,10,0
"""
KALOS = """\
job_id,user,node_num,gpu_num,cpu_num,mem_per_pod_GB,type,state,submit_time,start_time,end_time,duration,queue,gpu_time
a,u1,2,16,240,1000,SFT,FAILED,2023-05-17 11:00:00+00:00,2023-05-17 11:00:10+00:00,2023-05-17 12:00:10+00:00,3610,10.0,57760.0
b,u1,1,8,120,1000,SFT,CANCELLED,2023-05-17 11:00:00+00:00,,,,,
"""  # noqa: E501
SACCT = """\
JobID|Account|Partition|Submit|Eligible|Start|End|Timelimit|AllocTRES
7|vision|gpu|2026-03-01T10:00:00|2026-03-01T10:00:00|2026-03-01T10:05:00|2026-03-01T11:05:00|1-00:00:00|billing=9,cpu=32,gres/gpu:a100=16,gres/gpu=16,mem=64G,node=2
7.batch|vision||2026-03-01T10:05:00|2026-03-01T10:05:00|2026-03-01T10:05:00|2026-03-01T11:05:00||cpu=16,gres/gpu=8,mem=32G,node=1
8_1|speech|gpu|2026-03-01T10:00:00|2026-03-01T10:30:00|2026-03-01T11:05:00|2026-03-01T11:35:00|UNLIMITED|cpu=4,gres/gpu:a100=2,mem=8000M,node=1
9|speech|gpu|2026-03-01T10:00:00|Unknown|None|2026-03-01T10:01:00|Partition_Limit|
"""
SACCT_IN_COLUMNS = """\
JobID           JobName              Submit    Elapsed   NNodes      NCPUS     ReqMem
------------ ---------- ------------------- ---------- -------- ---------- ----------
11            my | name 2026-03-01T10:00:00 1-00:00:00       16         1K     1000Mc
11.0               step 2026-03-01T10:00:00   00:10:00        1          1
"""
DLRM = """\
instance_sn,role,app_name,cpu_request,cpu_limit,gpu_request,gpu_limit,memory_request,creation_time,scheduled_time,deletion_time
instance_0,HN,app_0,12,12,1,1,120.0,,,
instance_1,CN,app_1,192,192,0,0,320.0,100.0,130.0,3600.0
"""


@pytest.fixture
def save(tmp_path):
    def save(content, name="trace"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def play(path, nodes=None, *columns):
    trace = load_trace(path, parse_columns(list(columns)))
    return replay(Replay(trace=trace, site=load_site(nodes, trace, ClusterConfig())))


def shapes(run):
    """By job: its pods and its GPUs."""
    return {job.name: (job.size, job.amount) for job in run.jobs}


def gpu_hours(run):
    assert run.results["usage"]["resource"] == "nvidia.com/gpu"
    return round(run.results["usage"]["resource_hours"], 2)


@pytest.mark.parametrize("header", ["num_gpu", "gpu_num", "total_gpus"])
def test_a_jobs_total_gpus_become_equal_pods_that_fit(save, header):
    run = play(save(f"name,submit,runtime,{header}\na,0,1h,8\nb,0,1h,32\nc,0,1h,12\nd,0,1h,20\n"))
    assert shapes(run) == {"a": (1, 8), "b": (4, 32), "c": (2, 12), "d": (4, 20)}
    assert gpu_hours(run) == 72


def test_a_count_of_nodes_alone_takes_whole_nodes(save):
    assert shapes(play(save("name,submit,runtime,node_num\na,0,1h,3\n"))) == {"a": (3, 24)}


def test_helios(save):
    path = save(HELIOS)
    trace, run = load_trace(path), play(path)
    assert (trace.format, [job.gang.team for job in trace.jobs]) == ("helios", ["vcX", "vcY"])
    assert (shapes(run), gpu_hours(run)) == ({"1": (2, 16), "2": (1, 0)}, 16)
    assert run.results["recorded_wait_s"]["recorded"]["mean"] == 30


def test_acme_runs_from_start_to_end_on_nodes_that_hold_its_cpus(save):
    run = play(save(KALOS), "2")
    assert (shapes(run), gpu_hours(run), run.jobs[0].job_class) == ({"a": (2, 16)}, 16, "SFT")
    assert "120 CPUs" in run.settings["nodes"] and "never started" in run.notes[-1]


def test_phillys_own_log(save):
    def attempt(start, end, *servers):
        detail = [{"ip": "m1", "gpus": ["gpu0"] * gpus} for gpus in servers]
        return {
            "start_time": f"2017-10-07 {start}",
            "end_time": end and f"2017-10-07 {end}",
            "detail": detail,
        }

    attempts = [attempt("01:01:00", "01:31:00", 8, 8), attempt("02:00:00", "02:30:00", 4, 4, 8)]
    jobs = [
        {"jobid": name, "vc": "v", "submitted_time": "2017-10-07 01:00:00", "attempts": own}
        for name, own in (("a", attempts), ("b", []), ("c", [attempt("01:00:00", None, 1)]))
    ]
    run = play(save(json.dumps(jobs, indent=4)))
    assert (shapes(run), gpu_hours(run)) == ({"a": (2, 16)}, 16)
    assert run.results["recorded_wait_s"]["recorded"]["max"] == 60


def test_alibaba_2020_joins_its_three_tables(save):
    save("j1,i1,alice,Terminated,100.0,3730.0\n", "pai_job_table.csv")
    save(f"{'a' * 24},T4,96,512,2\n{'b' * 24},CPU,96,512,0\n", "pai_machine_spec.csv")
    tasks = "j1,worker,2.0,Terminated,130.0,3730.0,600.0,29.296875,50.0,T4\n"
    path = save(
        tasks + "j1,ps,1.0,Terminated,130.0,3730.0,400.0,2.0,,\nj2,worker,1.0,Running,5.0,,1.0,1.0,,\n"
    )
    worker = load_trace(path).jobs[0]
    assert (worker.at_s, worker.gang.team, worker.gang.requests["cpu"]) == (100, "alice", "6000m")
    run = play(path)
    assert (shapes(run), gpu_hours(run)) == ({"j1/worker": (2, 2), "j1/ps": (1, 0)}, 2)
    assert run.settings["nodes"].startswith("2 ")


def test_alibaba_2025_keeps_what_outlasts_the_trace(save):
    run = play(save(DLRM))
    assert (run.settings["format"], gpu_hours(run)) == ("alibaba-2025", 1)
    assert [round(job.end_s) for job in run.jobs] == [3600, 3570]


def test_sacct_gives_jobs_without_their_steps_and_both_waits(save):
    run = play(save(SACCT), "2")
    assert (shapes(run), gpu_hours(run)) == ({"7": (2, 16), "8_1": (1, 2)}, 17)
    waits = run.results["recorded_wait_s"]
    assert (waits["recorded"]["mean"], round(waits["replayed"]["mean"])) == ((300 + 2100) / 2, 1800 / 2)
    assert ["as recorded", "2", "20 min"] in [row[:3] for row in text.waits(run.results).rows]


def test_sacct_in_columns_with_shortened_counts(save):
    (job,) = load_trace(save(SACCT_IN_COLUMNS)).jobs
    assert (job.gang.size, job.gang.run_for) == (16, 86400)
    assert job.gang.requests == {"cpu": 1024, "memory": 1024 * 1000 * 2**20}


def test_users_name_their_own_columns(save):
    path = save("Title;Created;Began;Ended;Cards;Lab\nx;0;60;3660;16;optics\n")
    columns = ["name=Title", "submit=Created", "start=Began", "end=Ended", "total_gpus=Cards", "team=Lab"]
    run = play(path, None, *columns)
    assert (shapes(run), gpu_hours(run), run.results["recorded_wait_s"]["count"]) == ({"x": (2, 16)}, 16, 1)
    assert load_trace(path, parse_columns(columns)).jobs[0].gang.team == "optics"


def test_serial_dates_are_read_once_their_unit_is_named(save):
    path = save("submit,runtime\n46082.5,10\n46083.25,10\n")
    for column, gap_s in (("submit_days=submit", 18 * 3600), ("submit=submit", 0.75)):
        first, second = load_trace(path, parse_columns([column])).jobs
        assert second.at_s - first.at_s == gap_s


def test_gpus_under_another_name_serve_the_jobs(save):
    room = {"cpu": 8, "memory": "8Gi", "pods": 9, "alibabacloud.com/gpu-count": 2}
    labels = {"alibabacloud.com/gpu-card-model": "T4"}
    node = {"kind": "Node", "metadata": {"name": "n", "labels": labels}, "status": {"allocatable": room}}
    header = "name,cpu_milli,memory_mib,num_gpu,gpu_spec,creation_time,deletion_time\n"
    run = play(
        save(header + "p,1,1,2,T4,0,3600\n"), str(save(dump_yaml({"apiVersion": "v1"} | node), "n.yaml"))
    )
    assert gpu_hours(run) == 2 and "alibabacloud.com/gpu-count" in run.notes[0]


def tar_archive():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("pai_task_table.csv"))
    return gzip.compress(data.getvalue(), mtime=0)


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("submit,runtime\n46082.58,10\n46083.4,10\n", [], "serial dates.*--column submit_days=submit"),
        ("Arrival,runtime\n46082,10\n46083,10\n", [], "serial dates.*--column submit_days=Arrival"),
        ("submit,runtime,cpu,GPUs wanted\n0,1,1,4\n", [], '"GPUs wanted" may hold the jobs\' size'),
        ("submit,runtime,cores\n0,1,4\n", [], '"cores" may hold the jobs\' size'),
        ("submit,runtime,pods,num_gpu\n0,1,2,8\n", [], "line 2: .*--column gpus=num_gpu if that is each pod"),
        ("submit,runtime,nodes,gpus\n0,1,2,8\n", [], "line 2: .*--column pods=nodes if that is each node"),
        ("submit,runtime,Cards\n0,1,4\n", ["gpus=Crads"], 'no header "Crads".*Cards'),
        ("submit,runtime\n0,1\n", ["gpuz=x"], 'unknown column "gpuz".*gpus'),
        ("submit,runtime\n0,1\n", ["gpus"], "expected COLUMN=HEADER"),
        ("JobID|JobName|AllocCPUS|State\n1|a|1|COMPLETED\n", [], "this prints them: sacct -aXP"),
        (SACCT.replace(",node=2", "+"), [], "line 2: AllocTRES: .*cut it short"),
        (SACCT.replace("2026-03-01T10:00:00", "1 Mar 10:00"), [], "line 2: Submit: "),
        ("j1,i1,alice,Terminated,100.0,3730.0\n", [], "replay pai_task_table.csv"),
        ('[{"jobid": "a", "attempts": 3}]', [], "is not Philly's cluster_job_log"),
        (tar_archive(), [], "is a tar archive"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_could_be_misread_is_refused_by_name(save, content, columns, message):
    with pytest.raises(BadInput, match=message):
        load_trace(save(content), parse_columns(columns))


def test_a_column_that_only_sounds_like_a_size_can_be_ignored(save):
    path = save("submit,runtime,cpu,gpu_model\n0,1,2,T4\n")
    assert load_trace(path, parse_columns(["ignore=gpu_model"])).jobs[0].gang.requests == {"cpu": "2"}


@pytest.mark.long
def test_the_philly_file_holds_its_gpu_hours():
    run = play(shared_data("traces/trace_job_Philly_MIX1.csv.gz"), "256")
    assert (len(run.jobs), round(gpu_hours(run), 1)) == (30_940, 6188.8)
