package plan

import (
	"slices"

	"thimble/internal/graph"
)

// operands lists an operation's weights and state, each once.
func operands(op graph.Op) (weights []*graph.Weight, states []graph.State) {
	switch op := op.(type) {
	case *graph.Embed:
		weights = append(weights, op.Table)
	case *graph.Norm:
		weights = append(weights, op.Weight)
	case *graph.Linear:
		weights = append(weights, op.Weight)
		if op.Bias != nil {
			weights = append(weights, op.Bias)
		}
	case *graph.GatedMLP:
		weights = append(weights, op.Gate, op.Up, op.Down)
	case *graph.Experts:
		weights = append(weights, op.Gate.Weight, op.Up.Weight, op.Down)
	case *graph.Shortlist:
		weights = append(weights, op.Coarse, op.Exact)
	case *graph.StoreKV:
		states = append(states, op.Keys, op.Values)
	case *graph.Attend:
		states = append(states, op.Keys, op.Values)
	case *graph.DeltaNet:
		weights = append(weights, op.Conv, op.Decay, op.StepBias)
		states = append(states, op.Window, op.Memory, op.Log)
	}
	return slices.Compact(weights), states
}

// expertBytes is the size of one expert's matrices.
func expertBytes(op *graph.Experts) int {
	weights, _ := operands(op)
	total := 0
	for _, w := range weights {
		total += w.SlabBytes()
	}
	return total
}

func stateBytes(state graph.State, slots, pages int) int {
	if _, paged := state.(*graph.Cache); paged {
		return pages * state.UnitBytes()
	}
	return slots * state.UnitBytes()
}

// Traffic is what one token's pass through a graph reads: bytes of weights and recurrent state, and bytes of cache for each
// position before it.
func Traffic(g *graph.Graph) (weightBytes, cacheBytes int) {
	used := 0
	for _, n := range g.Nodes {
		switch op := n.Op.(type) {
		case *graph.Embed:
			weightBytes += op.Table.RowBytes()
		case *graph.Route:
			used = op.Used
		case *graph.Experts:
			weightBytes += used * expertBytes(op)
		case *graph.Shortlist:
			weightBytes += op.Coarse.Bytes() + op.Keep*op.Exact.RowBytes()
		case *graph.Attend:
			cacheBytes += (op.Keys.UnitBytes() + op.Values.UnitBytes()) / graph.PageTokens
		default:
			weights, states := operands(op)
			for _, w := range weights {
				weightBytes += w.Bytes()
			}
			for _, state := range states {
				if recurrent, ok := state.(*graph.Recurrent); ok {
					weightBytes += recurrent.UnitBytes()
				}
			}
		}
	}
	return weightBytes, cacheBytes
}
