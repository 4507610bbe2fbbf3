"""HDSH under a plain Trainer: python examples/hdsh.py PHOTOS"""

import sys

import pytorch_lightning as pl

from lookalike import HDSH, Folder, RetrievalEvaluation, create_backbone

model = HDSH(backbone=create_backbone("resnet18"), num_bits=64)
data = Folder(path=sys.argv[1])
trainer = pl.Trainer(max_epochs=3, callbacks=[RetrievalEvaluation()])
trainer.fit(model, datamodule=data)
trainer.test(model, datamodule=data)
trainer.save_checkpoint("model.ckpt")  # for eval.py, lookalike index and HDSH.load_from_checkpoint
