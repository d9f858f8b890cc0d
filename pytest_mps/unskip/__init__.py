"""`--mps-unskip`: runs the tests that the suite skips or xfails for a reason with a given word."""
