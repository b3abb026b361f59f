"""Many runs: a site of reports, the difference between two, and budgets."""
