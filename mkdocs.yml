site_name: parenv
site_description: Step any Gymnasium or PettingZoo env on every core, and train on the batch.
use_directory_urls: false  # The built site then opens from disk.
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [scripts/site_pages.py]
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            show_source: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/
nav:
  - Home: index.md
  - Tutorials:
      - getting-started.md
      - tutorials/own-env.md
      - tutorials/own-loop.md
      - tutorials/own-loss.md
      - tutorials/waymo.md
  - Guides:
      - Vector envs: [vector-envs.md, multi-agent.md, faults.md, moving.md, compiled-envs.md]
      - Training: [runs.md, ppo.md, c51.md, gail.md, extending.md]
      - Games: [2048.md, flappy-bird.md]
      - Driving: [driving.md, drive.md, metadrive.md, scenes.md, scene-sets.md, scene-benchmark.md]
      - Machines: [scaling.md, gpu.md, platforms.md]
  - Reference:
      - reference/parenv.md
      - reference/agents.md
      - reference/envs.md
      - glossary.md
      - results.md
      - CHANGELOG.md
  - Design:
      - internals.md
      - CONTRIBUTING.md
