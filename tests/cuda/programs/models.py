"""A small transformer. A comment `# at NAME` marks the line that an operator is charged to."""

from sizes import BLOCKS, HEADS, VOCABULARY, WIDTH
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, inner, hidden):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * inner), nn.Linear(inner, WIDTH, bias=False)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, hidden), nn.GELU(), nn.Linear(hidden, 2 * WIDTH))

    def forward(self, x):
        packed = self.qkv(self.norm(x))  # at qkv
        q, k, v = packed.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v)  # at attention
        x = x + self.out(mixed.transpose(1, 2).flatten(2))  # at out
        wide = self.mlp(x)  # at mlp
        # This saves its input, so a recomputation cannot stop short of the last product.
        return x + F.glu(wide)


class Net(nn.Module):
    def __init__(self, checkpointed=False, prepare=None):
        super().__init__()
        self.checkpointed = checkpointed
        self.prepare = prepare or nn.Identity()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block(*widths) for widths in BLOCKS)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        x = self.embed(self.prepare(tokens))
        for index, block in enumerate(self.blocks):
            x = checkpoint(block, x, use_reentrant=index == 1) if self.checkpointed else block(x)
        likeness = x @ x.mT  # at likeness
        return self.head(x + likeness.mean(2, keepdim=True)).flatten(0, 1)  # at head
