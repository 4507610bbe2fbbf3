# For rerank._target_=my_module.MyReranker.
_target_: ???
