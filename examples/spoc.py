"""SPoC under a plain Trainer. It needs no labels to fit, only to be scored: python examples/spoc.py PHOTOS"""

import sys

import pytorch_lightning as pl

from lookalike import Folder, RetrievalEvaluation, SPoC, create_backbone

model = SPoC(backbone=create_backbone("resnet18"), dim=128)
data = Folder(path=sys.argv[1])
trainer = pl.Trainer(max_epochs=1, callbacks=[RetrievalEvaluation()])
trainer.fit(model, datamodule=data)  # one pass, for the whitening
trainer.test(model, datamodule=data)
trainer.save_checkpoint("model.ckpt")
