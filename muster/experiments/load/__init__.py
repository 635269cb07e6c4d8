"""Load: jobs, the distributions that they are drawn from, and the client that submits them."""
