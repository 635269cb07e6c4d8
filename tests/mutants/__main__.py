"""`make mutants`: plants each bug of catalog.py in turn, and says what catches it."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed

from tests.mutants.catalog import MUTANTS
from tests.mutants.hunt import hunt
from tests.mutants.report import describe, summary


def main():
    parser = argparse.ArgumentParser(prog="make mutants ARGS=", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the mutants with one of these in their name or file")
    parser.add_argument("--seeds", type=int, default=300, help="how many seeds to try for each")
    parser.add_argument("--jobs", type=int, default=2, help="how many mutants to try at once")
    options = parser.parse_args()
    chosen = [it for it in MUTANTS if any(word in f"{it.name} {it.file}" for word in options.words or [""])]
    if not chosen:
        parser.error("no mutant has any of these words in its name or file")
    for mutant in chosen:
        mutant.compile()
    fates = []
    pool = ThreadPoolExecutor(options.jobs)
    try:
        hunts = (pool.submit(hunt, it, range(it.first_seed, it.first_seed + options.seeds)) for it in chosen)
        for done in as_completed(hunts):
            fates.append(done.result())
            print(describe(fates[-1]), flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    text, passed = summary(fates, options.seeds)
    print(f"\n{text}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
