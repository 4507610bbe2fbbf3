dim: 256 # the descriptor's length after whitening
whiten: true # false keeps the pooled features as they are, at their full length
shrinkage: 0.0 # this times the mean variance is added to each variance before whitening
num_bits: null # a number stores the descriptor as a code of this length
hashing: itq # or lsh
