# For model=bof, vlad, fisher and triangulation. Needs the extra: pip install opencv-python-headless
defaults:
  - /lookalike.backbones.sift.SiftBackbone.create@_here_
