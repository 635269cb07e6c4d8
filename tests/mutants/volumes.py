"""The mutants of volumes: see catalog.py."""

from tests.mutants.mutant import Mutant

_PLUGINS = "scheduler/plugins/volumes"

VOLUMES = [
    Mutant(
        "a bound volume's node affinity is ignored",
        f"{_PLUGINS}/volume_binding.py",
        "if volume.reach != EVERYWHERE:",
        "if False:",
    ),
    Mutant(
        "a volume's zone label is ignored",
        f"{_PLUGINS}/volume_zone.py",
        "if zones := _zones(pod, storage):",
        "if zones := []:",
    ),
    Mutant(
        "a gang's members all count on the same static volume",
        f"{_PLUGINS}/supply.py",
        "volume.free and name not in self._chosen_for:",
        "volume.free:",
    ),
    Mutant(
        "a volume that a trial took is never offered again",
        f"{_PLUGINS}/supply.py",
        "del self._chosen_for[choice.volume.name]\n            self._offer(choice.volume.name)",
        "del self._chosen_for[choice.volume.name]",
    ),
    Mutant(
        "a plan takes volumes for its first member only",
        f"{_PLUGINS}/volume_binding.py",
        "for pod in reversed(pods) for claim",
        "for pod in pods[:1] for claim",
    ),
    Mutant(
        "pods are bound before their volumes are provisioned",
        f"{_PLUGINS}/volume_binding.py",
        "ready &= claim.bound and volume is not None",
        "pass",
    ),
    Mutant(
        "a plan takes a volume that is no longer free",
        f"{_PLUGINS}/volume_binding.py",
        '{"spec": {"claimRef": kept}, "metadata"',
        '{"metadata"',
    ),
    Mutant(
        "a node may attach one volume too many",
        f"{_PLUGINS}/attachments.py",
        "else limit - len(",
        "else limit + 1 - len(",
    ),
    Mutant(
        "a ReadWriteOncePod claim is shared",
        f"{_PLUGINS}/volume_restrictions.py",
        '"ReadWriteOncePod" in claim.demand.access_modes',
        "False",
    ),
    Mutant(
        "a claim that changes wakes nobody",
        f"{_PLUGINS}/base.py",
        "return keys.union(events.objects.get(VOLUME_CLAIMS, ()))",
        "return set()",
    ),
    Mutant(
        "volumes are not rechecked against other writers",
        "muster_core/commit/recheck.py",
        "if rivals.volume_nodes:",
        "if False:",
    ),
    Mutant(
        "a provisioned volume outlives its claim",
        "muster/controllers/volumes/binder.py",
        'if volume.phase == "Released" and not volume.deleting:',
        "if False:",
    ),
]
