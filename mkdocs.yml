site_name: Lookalike
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Prepare your data: data.md
      - Tables, shards and buckets: sources.md
      - Train and score: training.md
      - Fine-tune: fine-tuning.md
      - Without labels, or from a teacher: without-labels.md
      - Compress: compression.md
      - Sweep: sweeps.md
      - Reproduce a paper: reproduce.md
      - Scale up: scale.md
      - Index and search: photo-index.md
      - Identify: identify.md
      - Search by words: text.md
      - Find the very same object: reranking.md
      - Serve: server.md
      - Keep an index in service: operating.md
      - Large collections: large-collections.md
      - Find duplicates: duplicates.md
      - Embeddings and ONNX: deploy.md
      - Write a method: write-a-method.md
      - Write a reader: write-a-reader.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Keys: keys.md
      - Figures and reports: reports.md
      - Methods: methods.md
      - Search: search.md
      - Files and formats: formats.md
  - Results:
      - Findings: results.md
      - Hamming codes: results-codes.md
      - Float descriptors: results-descriptors.md
  - Python interface:
      - Methods: api/methods.md
      - Training: api/training.md
      - Losses: api/losses.md
      - Data: api/data.md
      - Scoring: api/scoring.md
      - Re-ranking: api/reranking.md
      - Photo index: api/photo-index.md
  - Contributing: contributing.md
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
