defaults:
  - _descriptor
  - _self_

_target_: lookalike.models.spoc.SPoC
pooling: spoc # a function of lookalike.maths.pooling, or `levels` for the features that HDSH reads
stage: -1 # -1 is the backbone's last stage; a list joins several
weights: null # one for each stage
last_level_weight: 0.0 # above 0, fc7 or a ViT's class token joins the stages
scales: [1] # the image's sizes, as shares of backbone.image_size
turned_weight: 0.0 # above 0, the image turned a quarter left and right is added: for photos on their side
