"""What `make mutants` prints, and whether it passes."""

_FUZZERS_PERCENT = 90


def describe(fate):
    if fate.seed is not None:
        caught_by = f"seed {fate.seed:<3}  {fate.failure}"
    else:
        caught_by = f"no seed   {fate.test or 'AND NO TEST'}"
    ignored = "".join(f"\n  not counted, as it fails without the mutant: {it}" for it in fate.failing_anyway)
    return f"{fate.mutant.name:<62} {caught_by}{ignored}"


def summary(fates, seeds):
    """The last line, and whether enough were caught."""
    by_seed = sum(fate.seed is not None for fate in fates)
    by_test = sum(bool(fate.test) for fate in fates)
    survivors = len(fates) - by_seed - by_test
    text = (
        f"Of {len(fates)} mutants, the fuzzer caught {by_seed} within {seeds} seeds,"
        f" unit tests caught {by_test} more, and {survivors} survived."
    )
    if too_few := 100 * by_seed < _FUZZERS_PERCENT * len(fates):
        text += f" The fuzzer must catch {_FUZZERS_PERCENT}%."
    return text, not (survivors or too_few)
