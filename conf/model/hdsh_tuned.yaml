# HDSH in 16 bytes with the last two stages fine-tuned, in one word for a sweep over several models.
defaults:
  - hdsh_bytes
  - _self_

trainable_stages: 2
