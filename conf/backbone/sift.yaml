# For model=bof, vlad, fisher and triangulation. Needs the extra: pip install opencv-python-headless
defaults:
  - /lookalike.nn.backbones.sift.SiftBackbone.create@_here_
