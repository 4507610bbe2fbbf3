"""Train a model, score it and write its report. `python train.py --help` shows examples."""

from lookalike.experiment.launch import main

if __name__ == "__main__":
    main("train")
