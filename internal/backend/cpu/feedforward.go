package cpu

import (
	"math"

	"thimble/internal/backend"
	"thimble/internal/backend/cpu/kernel"
	"thimble/internal/graph"
	"thimble/internal/offheap"
	"thimble/internal/round"
)

const (
	// innerRun bounds the gate and up results that a task keeps for each row.
	innerRun = 512
	// outputBytes of results stay near a core while all the experts add to them.
	outputBytes = 1 << 20
)

// feedForward is a gated MLP, or many as experts. The first job fills a hidden row for each choice. The second
// is cut by output column, so that each task adds up all the experts and no two write the same place.
type feedForward struct {
	*program
	*routes
	cutter
	gate, up, down  slabs
	in, hidden, out *value
	route           *value // nil for a dense layer
	slots           []int32
	activation      graph.Activation

	expandTask, contractTask task
}

// slabs is the same band of each expert's matrix.
type slabs struct {
	kernel.Matrix
	band graph.Band
}

func (s *slabs) rows(slab int, rows span) kernel.Matrix {
	return s.Band(slab*s.band.Weight.Rows+s.band.First+rows.first, rows.count)
}

func (c *compiler) feedForward(op *graph.Experts, n graph.Node) {
	hold := c.packed
	if len(n.In) > 1 {
		hold = func(w *graph.Weight) kernel.Matrix { return *c.matrix(w) }
	}
	f := &feedForward{
		program: c.program, routes: c.routes, out: c.value(n.Out), activation: op.Activation,
		gate: slabs{hold(op.Gate.Weight), op.Gate}, up: slabs{hold(op.Up.Weight), op.Up}, down: slabs{hold(op.Down), op.Down.Whole()},
	}
	f.in, f.expandTask, f.contractTask = c.operand(n.In[0], f.gate.Matrix, f.up.Matrix), f.expand, f.contract
	choices := c.maxRows(f.in.Rows)
	if len(n.In) > 1 {
		f.route, f.slots = c.value(n.In[1]), offheap.Int32s(c.memory.ExpertTable(op).Host())
		choices *= f.route.Width / 2
	}
	f.hidden = &value{Shape: graph.Shape{Width: f.down.Cols}, pitch: backend.Pitch(f.down.Cols)}
	if f.down.TakesBlocks() {
		f.hidden.blocks = asBlocks(c.scratch("hidden", f.hidden.Shape, choices*f.down.Cols/kernel.BlockValues*blockBytes))
	} else {
		f.hidden.data = offheap.Floats(c.scratch("hidden", f.hidden.Shape, 4*choices*f.hidden.pitch))
	}
	c.stages = append(c.stages, f)
}

func (f *feedForward) run() {
	rows, inner, threads := f.rows(f.in.Rows), f.hidden.Width, f.pool.threads()
	if rows == 0 {
		return
	}
	if f.route == nil {
		f.dense(rows)
	} else {
		f.sort(f.route, rows, f.slots)
	}
	pairBytes := f.gate.RowBytes + f.up.RowBytes
	f.start(len(f.choices)*inner*pairBytes, threads)
	for _, g := range f.groups {
		for first, run := 0, evenRows(g.count, f.gate.Matrix); first < g.count; first += run {
			f.cut(g.slab, span{g.first + first, min(run, g.count-first)}, inner, pairBytes, kernel.BlockValues, innerRun)
		}
	}
	f.pool.run(len(f.pieces), f.expandTask)

	rowBytes := f.down.RowBytes * max(1, len(f.choices)/rows)
	f.start(rows*rowBytes*f.out.Width, threads)
	run, most := evenRows(rows, f.down.Matrix), math.MaxInt
	if f.route != nil {
		run, most = rows, round.Up(outputBytes/(4*rows)+1, kernel.TileRows)
	}
	for first := 0; first < rows; first += run {
		f.cut(0, span{first, min(run, rows-first)}, f.out.Width, rowBytes, 4*kernel.TileRows, most)
	}
	f.pool.run(len(f.pieces), f.contractTask)
}

func (f *feedForward) expand(w *worker, index int) {
	p := f.pieces[index]
	choices, width, pitch := f.choices[p.inputs.first:][:p.inputs.count], p.weights.count, backend.Pitch(2*p.weights.count)
	results, up := w.room(len(choices)*pitch), f.up.rows(p.part, p.weights)
	w.rows = resize(w.rows, len(choices))
	for i, c := range choices {
		w.rows[i] = f.in.input(int(c.row), results[i*pitch:])
	}
	w.product = kernel.Product{Matrix: f.gate.rows(p.part, p.weights), Inputs: w.rows, Ahead: offheap.Address(up.Data)}
	w.Multiply(&w.product)
	w.product = kernel.Product{Matrix: up, Inputs: w.rows, Offset: width}
	w.Multiply(&w.product)
	for i, c := range choices {
		gates, ups, row := results[i*pitch:][:width], results[i*pitch+width:][:width], p.inputs.first+i
		if f.hidden.blocks == nil {
			gateEach(w.Set, f.hidden.row(row)[p.weights.first:][:width], ups, gates, c.weight, f.activation)
			continue
		}
		gateEach(w.Set, ups, ups, gates, c.weight, f.activation)
		w.Quantize(f.hidden.blockRow(row)[p.weights.first/kernel.BlockValues:][:width/kernel.BlockValues], ups)
	}
}

func (f *feedForward) contract(w *worker, index int) {
	p := f.pieces[index]
	for i := range p.inputs.count {
		clear(f.out.row(p.inputs.first + i)[p.weights.first:][:p.weights.count])
	}
	for i, g := range f.groups {
		if f.route == nil {
			g.span = p.inputs
		}
		w.product = kernel.Product{Matrix: f.down.rows(g.slab, p.weights), Offset: p.weights.first, Accumulate: true}
		if i+1 < len(f.groups) {
			w.product.Ahead = offheap.Address(f.down.rows(f.groups[i+1].slab, p.weights).Data)
		}
		for first, run := 0, evenRows(g.count, f.down.Matrix); first < g.count; first += run {
			w.rows = resize(w.rows, min(run, g.count-first))
			for j := range w.rows {
				w.rows[j] = f.hidden.input(g.first+first+j, f.out.row(int(f.choices[g.first+first+j].row)))
			}
			w.product.Inputs = w.rows
			w.Multiply(&w.product)
		}
	}
}
