package model

import "thimble/internal/graph"

// buildTransformer describes llama, qwen2, qwen3 and qwen3moe, whose layers are all attention.
func buildTransformer(n *network) *graph.Model {
	return &graph.Model{Trunk: n.trunk(false, func(b *builder, x graph.Value) graph.Value {
		x = b.residual(x, "attn_norm", func(x graph.Value) graph.Value { return b.attention(x, false) })
		return b.residual(x, "ffn_norm", b.feedForward)
	})}
}
