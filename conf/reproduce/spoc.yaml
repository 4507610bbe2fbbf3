# The experiments of `lookalike reproduce spoc`. docs/reproduce.md explains this file's keys.
title: SPoC
citation: Babenko and Lempitsky, Aggregating Deep Convolutional Features for Image Retrieval, ICCV 2015
keys: [data.val_fraction=0, save_model=false]

# The whitening is fitted on the first of `fit_on` that there is. The paper takes Flickr photos, and Paris for Oxford.
benchmarks:
  holidays: {title: Holidays, keys: [experiment=spoc_holidays], fit_on: [flickr, oxford5k, paris6k]}
  oxford5k: {title: Oxford5k, keys: [experiment=spoc_oxford5k], fit_on: [paris6k, flickr, holidays]}
  oxford105k: {title: Oxford105k, keys: [experiment=spoc_oxford105k], fit_on: [paris6k, flickr, holidays]}
  ukbench: {title: UKBench, keys: [experiment=spoc_ukbench], fit_on: [flickr, oxford5k, paris6k], figure: ns_score}

# They run in this order. VLAD is first because its pass over the images also stores the poolings' features.
rows:
  vlad: {title: VLAD, keys: [model=vlad]}
  fisher: {title: Fisher vector, keys: [model=fisher]}
  triangulation: {title: triangulation embedding, keys: [model=triangulation]}
  max: {title: max, keys: [model=max]}
  sum: {title: sum, keys: [model=sum]}
  spoc: {title: sum with the centre prior (SPoC), keys: [model=spoc]}
  max_plain: {title: "max, not whitened", keys: [model=max, model.whiten=false]}
  sum_plain: {title: "sum, not whitened", keys: [model=sum, model.whiten=false]}
  max_32: {title: "max, 32 dimensions", keys: [model=max, model.dim=32]}
  max_64: {title: "max, 64 dimensions", keys: [model=max, model.dim=64]}
  max_128: {title: "max, 128 dimensions", keys: [model=max, model.dim=128]}
  sum_32: {title: "sum, 32 dimensions", keys: [model=sum, model.dim=32]}
  sum_64: {title: "sum, 64 dimensions", keys: [model=sum, model.dim=64]}
  sum_128: {title: "sum, 128 dimensions", keys: [model=sum, model.dim=128]}
  sift_vlad: {title: VLAD of SIFT, keys: [model=sift_vlad]}
  sift_fisher: {title: Fisher vector of SIFT, keys: [model=sift_fisher]}
  sift_triangulation: {title: triangulation embedding of SIFT, keys: [model=sift_triangulation]}
  deep_patches: {title: deep features, patches: deep}
  fisher_patches: {title: Fisher-embedded SIFT, patches: fisher}
  sift_patches: {title: SIFT, patches: sift}
  qam: {title: "sum, with query-adaptive matching", keys: [model=sum, rerank=qam]}

experiments:
  - title: Ways to aggregate deep features
    text: Each descriptor is made from the last convolution's map, and whitened to 256 dimensions.
    benchmarks: [holidays, oxford5k, oxford105k, ukbench]
    rows: [spoc, sum, max, fisher, vlad, triangulation]
    claims:
      - {text: Sum pooling beats max pooling, more: [sum], less: [max]}
      - {text: Sum pooling beats Fisher vectors, more: [sum], less: [fisher]}
      - {text: Sum pooling beats VLAD, more: [sum], less: [vlad]}
      - {text: Sum pooling beats triangulation embedding, more: [sum], less: [triangulation]}
      - {text: The centre prior helps on buildings, more: [spoc], less: [sum], benchmarks: [oxford5k, oxford105k]}

  - title: Whitening and the number of dimensions
    text: A descriptor that is not whitened keeps all its channels. The others have 256 dimensions unless they say so.
    benchmarks: [holidays, oxford5k]
    rows: [sum_plain, sum_32, sum_64, sum_128, sum, max_plain, max_32, max_64, max_128, max]
    plot:
      x: dimensions
      lines:
        sum: {32: sum_32, 64: sum_64, 128: sum_128, 256: sum}
        max: {32: max_32, 64: max_64, 128: max_128, 256: max}
    claims:
      - {text: Whitening helps sum pooling, more: [sum], less: [sum_plain]}
      - {text: Whitening helps sum pooling more than max pooling, more: [sum, max_plain], less: [sum_plain, max]}
      - {text: 256 dimensions beat 64, more: [sum], less: [sum_64]}

  - title: Deep features against SIFT
    text: The same three encodings, of the network's cells and of RootSIFT keypoints.
    benchmarks: [holidays, oxford5k]
    rows: [sum, fisher, sift_fisher, vlad, sift_vlad, triangulation, sift_triangulation]
    claims:
      - {text: Summed deep features beat Fisher vectors of SIFT, more: [sum], less: [sift_fisher]}
      - {text: Summed deep features beat triangulation embedding of SIFT, more: [sum], less: [sift_triangulation]}

  - title: Patch matching
    text: >-
      Each query's local features are matched with those of a few dozen images, of which two show its object. The figure
      is the share of its 20 closest matches that fall on an image of that object.
    benchmarks: [oxford5k]
    rows: [deep_patches, fisher_patches, sift_patches]
    figures: [true_matches]
    claims:
      - {text: Deep features match more truly than Fisher-embedded SIFT, more: [deep_patches], less: [fisher_patches]}
      - {text: Fisher-embedded SIFT matches more truly than SIFT, more: [fisher_patches], less: [sift_patches]}

  - title: Query-adaptive matching
    text: The re-ranking of Cao et al. (2016), on each query's first 100 hits.
    benchmarks: [oxford5k, oxford105k]
    rows: [sum, qam]
    claims:
      - {text: Query-adaptive matching improves the ranking, more: [qam], less: [sum]}
