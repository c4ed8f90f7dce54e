// Package plan decides where a model's parts live and in what order they run. It is pure: it sees graphs and
// descriptions of devices, and touches no memory.
package plan

import (
	"errors"
	"fmt"

	"thimble/internal/backend"
	"thimble/internal/graph"
)

// Options size a plan and may place its parts.
type Options struct {
	// MaxRows and MaxOutputs bound every step.
	MaxRows, MaxOutputs int
	// Slots is the number of sequences with recurrent state, and Pages the size of the cache.
	Slots, Pages int
	// Placement, if nil, fills the devices in their order.
	Placement *Placement
}

// Placement names devices by their index.
type Placement struct {
	// Layer places the nodes of one graph.Node.Layer, with their weights and state.
	Layer func(layer int) int
	// Expert places one routed expert. If it is nil, experts stay with their layer.
	Expert func(layer, expert int) int
}

// Plan is all that a runner allocates and launches.
type Plan struct {
	MaxRows, MaxOutputs, Slots, Pages int

	Devices []*Device
	// States are in the order of the graphs, whatever the placement.
	States []State
	Trunk  *Schedule
	Draft  *Schedule // nil without a draft graph
}

// Device is one device's share of the memory.
type Device struct {
	backend.Description
	Weights []Weight
	Tables  []Table
	// The sizes in bytes of its weights, caches when full, recurrent state with its logs, and values.
	WeightBytes, CacheBytes, RecurrentBytes, ArenaBytes int
}

// TotalBytes is the most memory that the device will need.
func (d *Device) TotalBytes() int {
	total := d.WeightBytes + d.CacheBytes + d.RecurrentBytes + d.ArenaBytes
	for _, table := range d.Tables {
		total += 4 * len(table.Slots)
	}
	return total
}

// Weight is a tensor, or some slabs of it, on one device.
type Weight struct {
	*graph.Weight
	// Held lists the slabs in the device's slots; nil means all, in the file's order.
	Held []int
}

// Table gives each expert's slot on one device, or -1.
type Table struct {
	Experts *graph.Experts
	Slots   []int32
}

// State is a piece of state and its home.
type State struct {
	graph.State
	Device, Bytes int
}

// New plans a model for the devices. It refuses a plan that exceeds a device's memory.
func New(model *graph.Model, devices []backend.Description, options Options) (*Plan, error) {
	if len(devices) == 0 {
		return nil, errors.New("there is no device to run on")
	}
	if o := options; o.MaxRows < 1 || o.MaxOutputs < 1 || o.Slots < 1 || o.Pages < 1 {
		return nil, fmt.Errorf("a plan needs at least one of each: %d rows, %d outputs, %d slots, %d pages",
			o.MaxRows, o.MaxOutputs, o.Slots, o.Pages)
	}
	placement := options.Placement
	if placement == nil {
		placement = fill(model, devices, options)
	}
	p, err := lay(model, devices, options, placement)
	if err != nil {
		return nil, err
	}
	for _, d := range p.Devices {
		if d.Bytes > 0 && d.TotalBytes() > d.Bytes {
			return nil, fmt.Errorf("device %s needs %d MiB and has %d; lower --ctx-size or --ubatch-size, or use a smaller cache type",
				d.Name, (d.TotalBytes()-1)>>20+1, d.Bytes>>20)
		}
	}
	return p, nil
}

func lay(model *graph.Model, devices []backend.Description, options Options, placement *Placement) (*Plan, error) {
	p := &Plan{MaxRows: options.MaxRows, MaxOutputs: options.MaxOutputs, Slots: options.Slots, Pages: options.Pages}
	for _, description := range devices {
		p.Devices = append(p.Devices, &Device{Description: description})
	}
	homes, arenas := newHomes(p), newArenas(p)
	var schedules [2]*Schedule
	for i, g := range graphs(model) {
		nodes, shapes, err := place(g, placement, len(devices))
		if err != nil {
			return nil, err
		}
		for _, n := range nodes {
			homes.add(n)
		}
		schedules[i] = schedule(g, nodes, shapes)
		arenas.assign(schedules[i])
	}
	p.Trunk, p.Draft = schedules[0], schedules[1]
	return p, nil
}

func graphs(model *graph.Model) []*graph.Graph {
	if model.Draft == nil {
		return []*graph.Graph{model.Trunk}
	}
	return []*graph.Graph{model.Trunk, model.Draft}
}

// ValueBytes is the room that a value of the shape takes in an arena.
func (p *Plan) ValueBytes(shape graph.Shape) int {
	rows := p.MaxRows
	if shape.Rows == graph.OutputRows {
		rows = p.MaxOutputs
	}
	return rows * RowBytes(shape)
}

// RowBytes is the distance between a value's rows.
func RowBytes(shape graph.Shape) int { return 4 * backend.Pitch(shape.Width) }
