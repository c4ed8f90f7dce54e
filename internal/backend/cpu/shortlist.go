package cpu

import (
	"thimble/internal/backend/cpu/kernel"
	"thimble/internal/graph"
)

func (c *compiler) shortlist(op *graph.Shortlist, n graph.Node) {
	exact := c.matrix(op.Exact)
	c.linear(op.Coarse, n.In[0], n.Out)
	x, out := c.operand(n.In[0], *exact), c.value(n.Out)
	c.eachRow(out.Shape, func(w *worker, row int) {
		room, logits := w.room(2*op.Keep), out.row(row)
		tokens, scores := take(&room, op.Keep), take(&room, op.Keep)
		largest(w.Set, tokens, scores, logits)
		w.bytes = resize(w.bytes, op.Keep*exact.RowBytes)
		for i, token := range tokens {
			place := w.bytes[i*exact.RowBytes:]
			copy(place, exact.Row(int(token), place))
		}
		w.rows = append(w.rows[:0], x.input(row, scores))
		w.product = kernel.Product{Matrix: exact.Matrix(w.bytes, exact.Cols), Inputs: w.rows}
		w.Multiply(&w.product)

		logits[0] = minusInfinity
		for filled := 1; filled < len(logits); {
			filled += copy(logits[filled:], logits[:min(filled, 1024)])
		}
		for i, token := range tokens {
			logits[int(token)] = scores[i]
		}
	})
}
