# For model=bof, vlad, fisher and triangulation. Needs the extra: pip install opencv-python-headless
_target_: lookalike.backbones.sift.SiftBackbone.create
image_size: 512
max_keypoints: 1000
root_sift: true
