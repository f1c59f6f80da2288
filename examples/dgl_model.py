"""An ordinary DGL module. Install DGL with examples/install_dgl.py, then run:

ld2bench run --dataset synth-hetero --model examples/dgl_model.py --mode minibatch --mode full
"""

from dgl.nn import SAGEConv
from torch import nn


class Sage(nn.Module):
    def __init__(self, in_feats, num_classes, hidden=64, dropout=0.5):
        super().__init__()
        self.first = SAGEConv(in_feats, hidden, "mean")
        self.second = SAGEConv(hidden, num_classes, "mean", feat_drop=dropout)

    def forward(self, graph, x):
        return self.second(graph, self.first(graph, x).relu())
