# The experiments of `lookalike reproduce hdsh`. docs/reproduce.md explains this file's keys.
title: HDSH
citation: Ou, Ling, Liu and Lei, Hierarchical deep semantic hashing, Multimedia Tools and Applications 76, 2017
keys: [data.val_fraction=0]

benchmarks:
  holidays: {title: Holidays, keys: [experiment=hdsh_holidays]}
  oxford5k: {title: Oxford5k, keys: [experiment=hdsh_oxford5k]}
  oxford105k: {title: Oxford105k, keys: [experiment=hdsh_oxford105k]}
  imagenet: {title: ImageNet, keys: [experiment=hdsh_imagenet]}
  imagenet_unseen: {title: "ImageNet, unseen classes", data: imagenet, keys: [experiment=hdsh_imagenet_unseen]}
  caltech256: {title: Caltech-256, keys: [experiment=hdsh_caltech256, data.val_class_fraction=0]}
  caltech101:
    title: Caltech-101
    stands_in_for: caltech256
    keys: [experiment=hdsh_caltech256, data=caltech101, data.unseen_classes=22, data.val_class_fraction=0]

rows:
  hdsh: {title: "HDSH, 64 bits"}
  code_alone: {title: "HDSH, 64 bits, without the class filter", rescores: hdsh, keys: [model.scoring=hash]}
  itq: {title: "ITQ of the pretrained network, 64 bits", keys: [model=itq, save_model=false]}
  bits_16: {title: "HDSH, 16 bits", keys: [model.num_bits=16]}
  bits_32: {title: "HDSH, 32 bits", keys: [model.num_bits=32]}
  fc7: {title: "HDSH, 64 bits, from fc7 alone", keys: ["model.weights=[0,1]"]}
  fc7_code_alone: {title: "HDSH, 64 bits, from fc7 alone, without the class filter", rescores: fc7, keys: [model.scoring=hash]}
  plain: {title: "HDSH, 64 bits, plain sampling", keys: [data.sampling=plain]}

experiments:
  - title: Holidays and Oxford5k
    text: HDSH trains on the labels of gallery images, as in the paper. ITQ reads no labels.
    benchmarks: [holidays, oxford5k]
    rows: [hdsh, itq]
    claims:
      - {text: HDSH beats hashing without labels, more: [hdsh], less: [itq]}

  - title: Search at scale
    text: The time is that of one query for ten hits, without encoding it.
    benchmarks: [holidays, oxford5k, oxford105k, imagenet]
    rows: [hdsh, code_alone]
    figures: [search_ms, candidate_share]
    claims:
      - {text: The class filter leaves under a tenth of the gallery, figure: candidate_share, row: hdsh, below: 0.1}
      - text: The class filter makes a search of a large gallery faster
        figure: search_ms
        row: hdsh
        below: code_alone
        benchmarks: [oxford105k, imagenet]

  - title: Classes that were not trained on
    text: The queries and the gallery are of other classes than the training images.
    benchmarks: [caltech256, caltech101, imagenet_unseen]
    rows: [hdsh, code_alone, itq]
    claims:
      - {text: HDSH beats hashing without labels on unseen classes too, more: [hdsh], less: [itq]}

  - title: Fewer bits
    text: Each length is trained on its own.
    benchmarks: [holidays, oxford5k]
    rows: [bits_16, bits_32, hdsh]
    plot:
      x: bits
      lines:
        HDSH: {16: bits_16, 32: bits_32, 64: hdsh}
    claims:
      - {text: 16 bits lose less than 0.05 beside 64, more: [bits_16], less: [hdsh], margin: 0.05}

  - title: fc6 and fc7 against fc7
    text: The hash head reads both layers, or the last one. Without the class filter, the code alone shows the difference.
    benchmarks: [holidays, oxford5k]
    rows: [hdsh, fc7, code_alone, fc7_code_alone]
    claims:
      - {text: A code of fc6 and fc7 beats one of fc7, more: [code_alone], less: [fc7_code_alone]}

  - title: With and without the class filter
    text: One model, ranked by class and code, and by its code alone.
    benchmarks: [holidays, oxford5k, oxford105k, imagenet]
    rows: [hdsh, code_alone]
    claims:
      - {text: The class filter raises mAP, more: [hdsh], less: [code_alone]}

  - title: Balanced against plain sampling
    text: Training draws every class equally often, or shuffles the images. The backbone learns in both.
    benchmarks: [holidays, oxford5k]
    rows: [hdsh, plain]
    claims:
      - {text: Balanced sampling beats plain sampling, more: [hdsh], less: [plain]}
