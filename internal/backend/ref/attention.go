package ref

import (
	"slices"

	"thimble/internal/graph"
	"thimble/internal/quant"
)

func (p *program) cacheRow(cache *graph.Cache, seq graph.Seq, head, position int) []byte {
	page := int(seq.Pages[position/graph.PageTokens])
	row := (page*cache.Heads+head)*graph.PageTokens + position%graph.PageTokens
	return p.memory.State(cache).Host()[row*cache.RowBytes():][:cache.RowBytes()]
}

func (p *program) store(cache *graph.Cache, row int, x []float32) {
	seq, position := p.locate(graph.AllRows, row)
	for head := range cache.Heads {
		values := slices.Clone(x[head*cache.HeadSize:][:cache.HeadSize])
		if cache.Rotated() {
			quant.Rotate(values)
		}
		quant.Encode(cache.Type, p.cacheRow(cache, seq, head, position), values)
	}
}

func (p *program) fetch(cache *graph.Cache, seq graph.Seq, head, position int) []float32 {
	values := make([]float32, cache.HeadSize)
	quant.Decode(cache.Type, values, p.cacheRow(cache, seq, head, position))
	if cache.Rotated() {
		quant.Unrotate(values)
	}
	return values
}

func (p *program) attend(op *graph.Attend, q []float32, seq graph.Seq, last int) (y []float32) {
	size := op.Keys.HeadSize
	for head := range op.Heads {
		shared := head / (op.Heads / op.Keys.Heads)
		weights := make([]float64, last+1)
		for position := range weights {
			weights[position] = float64(op.Scale) * dot(q[head*size:][:size], p.fetch(op.Keys, seq, shared, position))
		}
		softmax(weights)
		sums := make([]float64, size)
		for position, weight := range weights {
			for i, v := range p.fetch(op.Values, seq, shared, position) {
				sums[i] += weight * float64(v)
			}
		}
		for _, sum := range sums {
			y = append(y, float32(sum))
		}
	}
	return y
}
