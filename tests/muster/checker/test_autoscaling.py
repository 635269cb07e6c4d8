from muster_core.model import resources
from tests.muster.checker.pairs import pair
from tests.support import node, pod

POOLS = [{"name": "gpu", "autoscale": {"max": 2}}]
IN_POOL = {"muster/pool": "gpu"}


@pair("pool-maximum", nodePools=POOLS)
def test_a_third_node_is_added_to_a_pool_of_two(s, broken):
    s.create(node("n0", labels=IN_POOL), node("n1", labels=IN_POOL))
    s.wait(10)
    s.create(node("n2", labels=IN_POOL), writer="controllers" if broken else "client")


@pair("busy-node", nodePools=POOLS)
def test_a_node_is_removed_under_its_pod(s, broken):
    daemon = pod("daemon", gpus=0, nodeName="n0")
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d", "uid": "uid-d"}]
    s.create(node("n0", labels=IN_POOL), daemon, pod("p", nodeName="n0"))
    if not broken:
        s.set_phase("p", "Succeeded")
    s.delete("n0", resources.NODES, writer="controllers")
