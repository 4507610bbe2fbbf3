# Chosen by model._target_=my_module.MyModule, whose arguments are then the only model.* keys.
_target_: ???
