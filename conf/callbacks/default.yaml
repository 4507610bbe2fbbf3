# Scoring, keeping the best epoch and last.ckpt are always on. This group adds other Lightning callbacks.
{}
