# A GitHub Actions workflow that fails a pull request whose kernels have become worse. It needs no GPU.
# Copy it to .github/workflows/, and change the three values under `env`.
name: kernel check
on: pull_request
permissions:
  contents: read

env:
  GPUS: A100,H100,MI300X
  TESTS: tests
  TUNER: git+https://github.com/OWNER/tuner@COMMIT  # Where you install tuner from, at a fixed version.

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2  # The pull request's merge commit, and its parents.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install "$TUNER" pytest --editable .

      # Both versions are compiled by one Triton, in one folder, so unchanged kernels compile once.
      - name: Save the base branch's kernels
        run: |
          git checkout --quiet HEAD^1
          tuner check -m pytest --gpu "$GPUS" --save "$RUNNER_TEMP/baseline.json" -- $TESTS
      - name: Compare the pull request's
        run: |
          git checkout --quiet "$GITHUB_SHA"
          tuner check -m pytest --gpu "$GPUS" --baseline "$RUNNER_TEMP/baseline.json" \
            --markdown "$RUNNER_TEMP/summary.md" -- $TESTS
      - name: Show the summary
        if: always()
        run: test ! -f "$RUNNER_TEMP/summary.md" || cat "$RUNNER_TEMP/summary.md" >> "$GITHUB_STEP_SUMMARY"
