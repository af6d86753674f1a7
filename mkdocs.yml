site_name: oxicuda_py
site_description: Fast SLIM recommenders, EASE and cross-validated ridge regression
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from the disk
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - README.md
  - Tutorial:
      - tutorial.md
  - Guides:
      - guides/reading.md
      - guides/ratings.md
      - guides/sessions.md
      - guides/kinds.md
      - guides/new-products.md
      - guides/recommending.md
      - guides/serving.md
      - guides/tuning.md
      - guides/judging.md
      - guides/every-night.md
      - guides/databases.md
      - guides/shop.md
      - guides/large-catalogues.md
      - guides/gpus.md
      - guides/ease.md
      - guides/ridge.md
      - guides/other-libraries.md
  - Reference:
      - reference/library.md
      - reference/command.md
      - reference/conventions.md
      - reference/tables.md
      - reference/model-files.md
      - reference/scores.md
      - reference/metrics.md
      - reference/glossary.md
  - Benchmarks:
      - benchmarks/accuracy.md
      - benchmarks/speed.md
      - benchmarks/rerunning.md
  - Internals:
      - internals/architecture.md
      - internals/search.md
      - internals/solvers.md
      - internals/kernels.md
