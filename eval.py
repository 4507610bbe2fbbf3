"""Score a checkpoint on any data. `python eval.py --help` shows examples."""

from lookalike.experiment.launch import main

if __name__ == "__main__":
    main("eval")
