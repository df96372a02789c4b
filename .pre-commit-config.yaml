# With .venv active, so that the hooks use the pinned versions: pip install pre-commit && pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
      # Not jupytext --sync, which would keep an old output under an edited cell.
      - id: jupytext-pairing
        name: each notebook agrees with its jupytext source
        entry: python -m tools.build_lessons --check
        language: system
        files: ^notebooks/
        pass_filenames: false
