path: null
allow_partial: false # score an incomplete copy of a benchmark, and mark the result
fit_path: null # a folder of other photos to fit whitening and codebooks on
fit_on_gallery: false # also fit on the gallery's images, without their labels; marked in results
distractors: null # a folder of photos to add to the gallery
hierarchy: null # a table with the columns child and parent
cutoff: null
val_fraction: 0.1 # the share of training images held out, unless there are val rows
val_class_fraction: 0.0 # the share of training classes held out whole, to choose for unseen classes
split_seed: 0 # apart from `seed`, so that runs with several seeds share one split
sampling: balanced # every class equally often, or `plain`
batch_size: 32 # for each device
num_workers: null # null: none on a CPU, up to 8 for each GPU
