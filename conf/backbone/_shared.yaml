_target_: lookalike.backbones.create_backbone
name: ??? # any timm name, or a Hugging Face owner/name or folder
weights: pretrained # or `random`, or a local file
image_size: 224
before_relu: false # AlexNet and VGG: take the maps before their ReLU
