"""The transaction that carries out a scheduler's plan, or refuses all of it."""
