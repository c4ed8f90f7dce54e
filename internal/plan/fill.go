package plan

import (
	"maps"
	"math"
	"slices"

	"thimble/internal/backend"
	"thimble/internal/graph"
)

// layerCost is the memory of one layer: what every token reads, and the routed experts.
type layerCost struct{ dense, experts, eachExpert int }

// fill places whole layers without their routed experts on the devices in order, then the experts in the room that
// is left, evenly over the layers. The last device takes whatever fits nowhere.
func fill(model *graph.Model, devices []backend.Description, options Options) *Placement {
	allOnFirst := &Placement{Layer: func(int) int { return 0 }}
	if len(devices) == 1 {
		return allOnFirst
	}
	costs := layerCosts(model, options)
	layers := slices.Sorted(maps.Keys(costs))
	room, reserved := make([]int, len(devices)), workingBytes(model, len(devices), options)
	for i, d := range devices {
		room[i] = d.Bytes - reserved
		if d.Bytes == 0 {
			room[i] = math.MaxInt
		}
	}
	take := func(device, bytes int) int {
		for device < len(devices)-1 && room[device] < bytes {
			device++
		}
		room[device] -= bytes
		return device
	}
	layerHome, device, mostExperts := map[int]int{}, 0, 0
	for _, layer := range layers {
		device = take(device, costs[layer].dense)
		layerHome[layer], mostExperts = device, max(mostExperts, costs[layer].experts)
	}
	expertHome := map[int][]int{}
	for expert := range mostExperts {
		for _, layer := range layers {
			if cost := costs[layer]; expert < cost.experts {
				expertHome[layer] = append(expertHome[layer], take(0, cost.eachExpert))
			}
		}
	}
	return &Placement{
		Layer:  func(layer int) int { return layerHome[layer] },
		Expert: func(layer, expert int) int { return expertHome[layer][expert] },
	}
}

func layerCosts(model *graph.Model, options Options) map[int]layerCost {
	costs := map[int]layerCost{}
	type use struct {
		layer   int
		operand any
	}
	counted := map[use]bool{}
	for _, g := range graphs(model) {
		for _, n := range g.Nodes {
			cost := costs[n.Layer]
			count := func(operand any, bytes int) {
				if !counted[use{n.Layer, operand}] {
					counted[use{n.Layer, operand}] = true
					cost.dense += bytes
				}
			}
			weights, states := operands(n.Op)
			if op, routed := n.Op.(*graph.Experts); routed {
				cost.experts, cost.eachExpert, weights = op.Down.Slabs, expertBytes(op), nil
			}
			for _, w := range weights {
				count(w, w.Bytes())
			}
			for _, state := range states {
				count(state, stateBytes(state, options.Slots, options.Pages))
			}
			costs[n.Layer] = cost
		}
	}
	return costs
}

// workingBytes is the arena and the tables of a device that computes every layer, with experts on all the devices.
func workingBytes(model *graph.Model, devices int, options Options) int {
	spread := &Placement{Layer: func(int) int { return 0 }, Expert: func(_, expert int) int { return expert % devices }}
	p, _ := lay(model, make([]backend.Description, devices), options, spread) // only a placement out of range fails
	d := p.Devices[0]
	return d.TotalBytes() - d.WeightBytes - d.CacheBytes - d.RecurrentBytes
}
