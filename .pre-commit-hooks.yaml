- id: mps-lint
  name: pytest-mps lint
  description: Find the lines that will break on a Mac.
  entry: pytest-mps lint
  language: python
  types: [python]
  # A change in one file can put code in another under a guard, or take it out.
  pass_filenames: false
