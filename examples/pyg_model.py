"""An ordinary PyG module. Try it with:

ld2bench run --dataset synth-hetero --model examples/pyg_model.py --mode minibatch --mode full
"""

from torch import nn
from torch_geometric.nn import SAGEConv


class Sage(nn.Module):
    # The dataset gives the first two arguments. The others are settings: --set hidden=128
    def __init__(self, in_channels, out_channels, hidden=64, dropout=0.5):
        super().__init__()
        self.first, self.second = SAGEConv(in_channels, hidden), SAGEConv(hidden, out_channels)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x, edge_index):
        return self.second(self.dropout(self.first(x, edge_index).relu()), edge_index)
