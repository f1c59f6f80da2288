"""PyG modules as their authors write them, with no reference to ld2bench."""

from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as pyg


class _LayerStack(nn.Module):
    def __init__(self, encoder: nn.Module, convs: list[nn.Module]) -> None:
        super().__init__()
        self.encoder, self.convs = encoder, nn.ModuleList(convs)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.encoder(x)
        for conv in self.convs[:-1]:
            x = functional.dropout(conv(x, edge_index).relu(), 0.5, self.training)
        return self.convs[-1](x, edge_index)


class PygGCN(_LayerStack):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        convs = [pyg.GCNConv(in_channels, 64), pyg.GCNConv(64, out_channels)]
        super().__init__(nn.Identity(), convs)


# GraphSAGE and GIN aggregate before they project. Without a linear encoder, the plain loop would
# need 28 GiB for the messages of cornell5.
class PygGraphSAGE(_LayerStack):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        convs = [pyg.SAGEConv(64, 64), pyg.SAGEConv(64, out_channels)]
        super().__init__(nn.Linear(in_channels, 64), convs)


class PygGIN(_LayerStack):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        convs = [pyg.GINConv(pyg.MLP([64, 64, width])) for width in (64, out_channels)]
        super().__init__(nn.Linear(in_channels, 64), convs)


class PygAPPNP(_LayerStack):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        encoder = pyg.MLP([in_channels, 64, out_channels], dropout=0.5, norm=None)
        super().__init__(encoder, [pyg.APPNP(K=10, alpha=0.1)])


class PygGAT(_LayerStack):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        convs = [pyg.GATConv(width, 16, heads=4) for width in (in_channels, 64)]
        super().__init__(nn.Identity(), convs)
        self.classifier = nn.Linear(64, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.classifier(super().forward(x, edge_index).relu())


class PygBatchNormGCN(nn.Module):
    """The architecture of the built-in GCN at its default settings."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.input_conv = pyg.GCNConv(in_channels, 64, cached=True)
        self.norm = nn.BatchNorm1d(64)
        self.output_conv = pyg.GCNConv(64, out_channels, cached=True)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = functional.relu(self.norm(self.input_conv(x, edge_index)))
        return self.output_conv(functional.dropout(x, 0.5, self.training), edge_index)
