site_name: Lookalike
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Tutorial: tutorial.md
  - Your data: data.md
  - Training: training.md
  - Write a method: write-a-method.md
  - Sweeps and dashboards: sweeps.md
  - Several GPUs and large data: scale.md
  - Figures and reports: reports.md
  - Photo index: index.md
  - Search server: server.md
  - Embeddings and ONNX: deploy.md
  - Benchmarks: benchmarks.md
  - Methods: methods.md
  - Compression: compression.md
  - Search: search.md
  - Results: results.md
  - Contributing: extending.md
  - Python interface:
      - Methods: api/methods.md
      - Losses: api/losses.md
      - Data: api/data.md
      - Scoring: api/scoring.md
      - Photo index: api/photo-index.md
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members: false
            merge_init_into_class: true
            separate_signature: true
