package plan

import (
	"fmt"
	"slices"

	"thimble/internal/graph"
)

// placed is a node on a device.
type placed struct {
	graph.Node
	device  int
	experts []int // those that an Experts node holds there
}

// place gives each node its device, and divides Experts nodes among the devices that hold their experts.
// It returns the graph's shapes, with those of the values that it adds.
func place(g *graph.Graph, placement *Placement, devices int) ([]placed, []graph.Shape, error) {
	var nodes []placed
	shapes := slices.Clone(g.Shapes)
	for _, n := range g.Nodes {
		home := placement.Layer(n.Layer)
		if home < 0 || home >= devices {
			return nil, nil, fmt.Errorf("layer %d is placed on device %d, and there are %d", n.Layer, home, devices)
		}
		op, routed := n.Op.(*graph.Experts)
		if !routed {
			nodes = append(nodes, placed{Node: n, device: home})
			continue
		}
		held := make([][]int, devices)
		for expert := range op.Down.Slabs {
			device := home
			if placement.Expert != nil {
				device = placement.Expert(n.Layer, expert)
			}
			if device < 0 || device >= devices {
				return nil, nil, fmt.Errorf("expert %d of layer %d is placed on device %d, and there are %d", expert, n.Layer, device, devices)
			}
			held[device] = append(held[device], expert)
		}
		nodes, shapes = splitExperts(nodes, shapes, placed{Node: n, device: home}, held)
	}
	return nodes, shapes, nil
}

// splitExperts appends a part for each device that holds experts, and adds the parts in the devices' order.
func splitExperts(nodes []placed, shapes []graph.Shape, whole placed, held [][]int) ([]placed, []graph.Shape) {
	newValue := func() graph.Value {
		shapes = append(shapes, shapes[whole.Out])
		return graph.Value(len(shapes) - 1)
	}
	// Other devices start as soon as their inputs exist, so they work while this one computes the shared expert.
	ready := len(nodes)
	for ready > 0 && !slices.Contains(whole.In, nodes[ready-1].Out) {
		ready--
	}
	var parts []placed
	for device, experts := range held {
		if len(experts) > 0 {
			parts = append(parts, placed{Node: whole.Node, device: device, experts: experts})
		}
	}
	for i := range parts {
		if len(parts) > 1 {
			parts[i].Out = newValue()
		}
		if parts[i].device == whole.device {
			nodes = append(nodes, parts[i])
		} else {
			nodes = slices.Insert(nodes, ready, parts[i])
		}
	}
	sum := parts[0].Out
	for i := 1; i < len(parts); i++ {
		add := graph.Node{Op: &graph.Add{}, In: []graph.Value{sum, parts[i].Out}, Out: whole.Out, Layer: whole.Layer}
		if i < len(parts)-1 {
			add.Out = newValue()
		}
		nodes, sum = append(nodes, placed{Node: add, device: whole.device}), add.Out
	}
	return nodes, shapes
}

// homes records the weights and state that placed nodes need on their devices.
type homes struct {
	plan    *Plan
	weights []map[*graph.Weight]bool // by device
	states  map[graph.State]bool
}

func newHomes(p *Plan) *homes {
	h := &homes{plan: p, states: map[graph.State]bool{}}
	for range p.Devices {
		h.weights = append(h.weights, map[*graph.Weight]bool{})
	}
	return h
}

func (h *homes) add(n placed) {
	d := h.plan.Devices[n.device]
	var held []int
	if op, routed := n.Op.(*graph.Experts); routed {
		if !d.Host { // the host reads experts where the file has them
			held = n.experts
		}
		d.Tables = append(d.Tables, newTable(op, n.experts, d.Host))
	}
	weights, states := operands(n.Op)
	for _, w := range weights {
		if h.weights[n.device][w] {
			continue
		}
		h.weights[n.device][w] = true
		d.Weights = append(d.Weights, Weight{Weight: w, Held: held})
		if n.experts == nil {
			d.WeightBytes += w.Bytes()
		} else {
			d.WeightBytes += len(n.experts) * w.SlabBytes()
		}
	}
	for _, state := range states {
		if h.states[state] {
			continue
		}
		h.states[state] = true
		bytes := stateBytes(state, h.plan.Slots, h.plan.Pages)
		h.plan.States = append(h.plan.States, State{State: state, Device: n.device, Bytes: bytes})
		if _, paged := state.(*graph.Cache); paged {
			d.CacheBytes += bytes
		} else {
			d.RecurrentBytes += bytes
		}
	}
}

func newTable(op *graph.Experts, experts []int, inPlace bool) Table {
	table := Table{Experts: op, Slots: slices.Repeat([]int32{-1}, op.Down.Slabs)}
	for slot, expert := range experts {
		if inPlace {
			slot = expert
		}
		table.Slots[expert] = int32(slot)
	}
	return table
}
