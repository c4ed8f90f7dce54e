package kernel

import (
	"math"

	"thimble/internal/graph"
	"thimble/internal/quant"
)

var mixKernels = [floatRows]func(sums *float32, stride int, weights, strip *float32, positions int, first, second uintptr, step int){
	mixx1, mixx2, mixx3,
}

// Exponentiate turns a multiple of 16 scores into exp(score - top), where top is the largest of them and floor.
func (s Set) Exponentiate(scores []float32, floor float32) (top, sum float32) {
	if !s.vector {
		return plainExponentiate(scores, floor)
	}
	return exponentiate(&scores[0], len(scores), floor)
}

// Mix decodes each strip of the values once for all the queries.
func (w *Workspace) Mix(m *Mix) {
	if !w.vector {
		w.plainMix(m)
		return
	}
	size, turns := m.Values.Cols, (m.Values.Rows+mixPositions-1)/mixPositions
	clear(w.strip[m.Values.Rows*BlockValues : turns*mixPositions*BlockValues])
	queries := len(m.Sums) / size
	step := min(64, m.AheadBytes/(size/BlockValues*((queries+floatRows-1)/floatRows)*turns)+1)
	var fetched uintptr
	for column := 0; column < size; column += BlockValues {
		w.widen(m.Values, column)
		for q := 0; q < queries; q += floatRows {
			mixKernels[min(floatRows, queries-q)-1](&m.Sums[q*size+column], 4*size, &m.Weights[q*graph.PageTokens], &w.strip[0],
				turns*mixPositions, m.Ahead[0]+fetched, m.Ahead[1]+fetched, step)
			fetched += uintptr(step * turns)
		}
	}
}

// widen decodes BlockValues columns of every row into the strip.
func (w *Workspace) widen(m Matrix, column int) {
	const scaleBytes, run = 2, 64
	kernel, within := widenF16, column%m.blockValues
	offset, half := 0, 0
	switch m.Type {
	case quant.Q8_0:
		kernel, offset = widenBytes, scaleBytes
	case quant.Q4_0, quant.Turbo4, quant.Turbo4Short:
		kernel, offset = widenNibbles, scaleBytes+within/2
	case quant.Turbo3, quant.Turbo3Short:
		kernel, offset, half = widenTurbo3, scaleBytes+within/run*24, within/BlockValues%2
	case quant.Turbo2, quant.Turbo2Short:
		kernel, offset, half = widenTurbo2, scaleBytes+within/run*16, within/BlockValues%2
	}
	kernel(&w.strip[0], &m.Data[column/m.blockValues*m.blockBytes], offset, half, m.RowBytes, m.Rows, &m.vector.levels[0])
}

// Rotate is quant.Rotate, for a multiple of BlockValues.
func (s Set) Rotate(head []float32) {
	if !s.vector {
		quant.Rotate(head)
		return
	}
	for n := quant.RotationRun(len(head)); len(head) > 0; head = head[n:] {
		signAndScale(head[:n])
		hadamard(&head[0], n)
	}
}

// Unrotate is the inverse of Rotate.
func (s Set) Unrotate(head []float32) {
	if !s.vector {
		quant.Unrotate(head)
		return
	}
	for n := quant.RotationRun(len(head)); len(head) > 0; head = head[n:] {
		hadamard(&head[0], n)
		signAndScale(head[:n])
	}
}

func signAndScale(run []float32) {
	scaleBy(&run[0], &run[0], &quant.RotationSigns()[0], len(run), float32(1/math.Sqrt(float64(len(run)))))
}
