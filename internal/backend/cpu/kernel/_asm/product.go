package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// The direct kernels and the panel kernels do the same arithmetic in the same order, so their results have the same bits.

const (
	stageBytes = 4096
	panelRows  = 4
	// A panel holds 16 weight rows. For each 32 columns it has eight steps of values, then each group's scales and offsets.
	panelStep, panelScales, panelGroup = 64, 8 * 64, 2 * 64

	// prefetchAhead bytes of each stream are on their way. More would only queue for the core's few miss buffers.
	prefetchAhead = 384
	ones          = 0x00010001
)

func (c *class) panelBytes() int { return panelScales + 32/c.group*panelGroup }

// accumulate adds four products in each lane to sum, which is nil at the start of a group.
func (c *class) accumulate(sum, values, activations VecVirtual) VecVirtual {
	products := apply(VPMADDUBSW, values, activations)
	if !c.narrow {
		VPMADDWD(splat(ones), products, products)
	}
	switch {
	case sum == nil:
		return products
	case c.narrow:
		VPADDW(products, sum, sum)
	default:
		VPADDD(products, sum, sum)
	}
	return sum
}

// activationSum is the sum of the activations that a group met.
func (c *class) activationSum(block Mem, part int) VecVirtual {
	if c.group == 32 {
		return unary(VBROADCASTSS, block.Offset(blockSum))
	}
	return unary(VBROADCASTSS, block.Offset(blockHalfSums+4*part))
}

// settle adds a group's (sum·scale + offset·activationSum)·activationScale to total, a register or memory.
func (c *class) settle(total Op, sum VecVirtual, scale, offset Op, activationSum, activationScale VecVirtual) {
	if c.narrow {
		VPMADDWD(splat(ones), sum, sum)
	}
	VCVTDQ2PS(sum, sum)
	VFMADD132PS(scale, mul(activationSum, offset), sum)
	if IsMem(total) {
		VFMADD213PS(total, activationScale, sum)
		VMOVUPS(sum, total)
	} else {
		VFMADD231PS(sum, activationScale, total)
	}
}

// directSink multiplies values as they are unpacked.
type directSink struct {
	*class
	inputs []Mem
	totals []Op
	sums   []VecVirtual
	column int

	// With paired values there is one row of activations, and a sum for each pair of weight rows.
	paired      bool
	pairSums    [4]VecVirtual
	activations VecVirtual
}

func (s *directSink) put(values Op) {
	v, at, pair := inRegister(values), s.column/32*blockBytes+s.column%32, s.column/4%4
	s.column += 4
	if !s.paired {
		for row, input := range s.inputs {
			s.sums[row] = s.accumulate(s.sums[row], v, unary(VPBROADCASTD, input.Offset(at)))
		}
		return
	}
	if pair == 0 {
		s.activations = YMM()
		VBROADCASTI128(s.inputs[0].Offset(at), s.activations)
	}
	s.pairSums[pair] = s.accumulate(s.pairSums[pair], v, s.activations)
}

// joinPairs transposes the pairs' sums as it adds them up.
func (s *directSink) joinPairs() VecVirtual {
	add := VPADDD
	if s.narrow {
		add = VPADDW
	}
	join := func(low, high func(...Op), x, y VecVirtual) VecVirtual {
		return apply(add, apply(low, x, y), apply(high, x, y))
	}
	p := s.pairSums
	clear(s.pairSums[:])
	return join(VPUNPCKLQDQ, VPUNPCKHQDQ, join(VPUNPCKLDQ, VPUNPCKHDQ, p[0], p[1]), join(VPUNPCKLDQ, VPUNPCKHDQ, p[2], p[3]))
}

func (s *directSink) closeGroup(scale, offset Op) {
	if s.paired {
		s.sums[0] = s.joinPairs()
	}
	start := s.column - s.group
	for row, input := range s.inputs {
		block := input.Offset(start / 32 * blockBytes)
		s.settle(s.totals[row], s.sums[row], scale, offset, s.activationSum(block, start%32/16), unary(VBROADCASTSS, block.Offset(blockScale)))
		s.sums[row] = nil
	}
}

// prefetcher asks for lines evenly through a block. In a burst they would fill the miss buffers and hold up the arithmetic.
type prefetcher struct {
	sink
	lines       []Mem
	steps, done int
}

func (p *prefetcher) put(values Op) {
	for _, line := range p.lines[p.done*len(p.lines)/p.steps : (p.done+1)*len(p.lines)/p.steps] {
		PREFETCHT0(line)
	}
	p.done++
	p.sink.put(values)
}

func (t *tile) linesAhead() (lines []Mem) {
	streams, bytes := t.streams()
	for line := 0; line < bytes; line += 64 {
		for stream := range streams {
			lines = append(lines, t.at(stream, prefetchAhead+line))
		}
	}
	return lines
}

// multiply stores the products of one tile's whole rows.
func (t *tile) multiply(rows int, total func(row int) Mem) {
	s, list := &directSink{class: t.format.class, sums: make([]VecVirtual, rows), paired: t.paired}, pointer("rows")
	for row := range rows {
		s.totals = append(s.totals, zero())
		s.inputs = append(s.inputs, Mem{Base: copyOf(list.Offset(row*rowBytes + rowBlocks))})
	}
	if rows <= 2 {
		t.shifters = map[int]VecVirtual{}
	}
	repeat(argument("blocks"), 1, func() {
		t.block(&prefetcher{sink: s, lines: t.linesAhead(), steps: t.format.BlockValues() / 4})
		advance(t.format.BlockValues()/32*blockBytes, s.inputs...)
	})
	for row, sum := range s.totals {
		VMOVUPS(sum, total(row))
	}
}

// emitDirect multiplies eight runs of weight rows, which lie stride apart, into totals[tile][row][run].
func (f *format) emitDirect(rows int) {
	function(variant(f.symbol("direct"), rows), "func(weights *byte, stride, blocks, tiles int, rows *byte, totals *float32, stage *byte)")
	t, totals := newTile(f, false), pointer("totals")
	if t.paired = f.pairs && rows == 1; rows < 4 {
		pin(ones)
	}
	repeat(argument("tiles"), 1, func() {
		t.multiply(rows, func(row int) Mem { return totals.Offset(32 * row) })
		advance(32*rows, totals)
	})
	finish()
}

// emitPacked multiplies packed tiles, whose planes lie stride apart.
func (f *format) emitPacked(rows int) {
	function(variant(f.symbol("packed"), rows), "func(weights, scales *byte, stride, blocks, tiles int, rows *byte, outOffset int, stage *byte)")
	t, outOffset := newTile(f, true), argument("outOffset")
	pin(ones)
	repeat(argument("tiles"), 1, func() {
		t.multiply(rows, func(row int) Mem {
			return Mem{Base: copyOf(pointer("rows").Offset(row*rowBytes + rowOut)), Index: outOffset, Scale: 1}
		})
		ADDQ(U8(32), outOffset)
	})
	finish()
}

// panelSink stores values as one half of a panel.
type panelSink struct {
	*class
	panel  Mem
	column int
}

func (s *panelSink) put(values Op) {
	VMOVDQU(inRegister(values), s.panel.Offset(s.column/32*s.panelBytes()+s.column%32/4*panelStep))
	s.column += 4
}

func (s *panelSink) closeGroup(scale, offset Op) {
	start := s.column - s.group
	place := s.panel.Offset(start/32*s.panelBytes() + panelScales + start%32/16*panelGroup)
	VMOVUPS(scale, place)
	VMOVUPS(offset, place.Offset(panelStep))
}

func (f *format) emitUnpack(stem string, packed bool) {
	function(f.symbol(stem), "func(weights, scales *byte, stride, blocks int, panel, stage *byte)")
	t, panel := newTile(f, packed), pointer("panel")
	t.shifters = map[int]VecVirtual{}
	repeat(argument("blocks"), 1, func() {
		t.block(&panelSink{class: f.class, panel: panel})
		advance(f.BlockValues()/32*f.panelBytes(), panel)
	})
	finish()
}

// emitPanelProduct adds a panel's product with each of several sets of rows to their outputs, after zeroing those
// if fresh is set. For each block it prefetches four lines that lie gap apart, from ahead, which moves on by step.
func (c *class) emitPanelProduct(rows int) {
	function(variant("panel"+c.name, rows),
		"func(panel *byte, blocks int, rows *byte, sets, inOffset, outOffset, fresh int, ahead uintptr, gap, step int)")
	pin(ones)
	list, ahead, gap, gap3 := pointer("rows"), pointer("ahead"), argument("gap"), GP64()
	LEAQ(Mem{Base: gap, Index: gap, Scale: 2}, gap3)
	sets, step := AllocLocal(8), AllocLocal(8)
	MOVQ(argument("step"), step)
	MOVQ(argument("sets"), sets)
	repeat(sets, 1, func() {
		field := func(offset int, by string) (pointers []Mem) {
			for row := range rows {
				p := argument(by)
				ADDQ(list.Offset(row*rowBytes+offset), p)
				pointers = append(pointers, Mem{Base: p})
			}
			return pointers
		}
		inputs, outputs := field(rowBlocks, "inOffset"), field(rowOut, "outOffset")
		zeroIfFresh(outputs)
		panel := pointer("panel")
		repeat(argument("blocks"), 1, func() {
			for _, line := range []Mem{ahead, ahead.Idx(gap, 1), ahead.Idx(gap, 2), ahead.Idx(gap3, 1)} {
				PREFETCHT1(line)
			}
			ADDQ(step, ahead.Base)
			for part := range 32 / c.group {
				c.panelGroup(panel, part, inputs, outputs)
			}
			advance(c.panelBytes(), panel)
			advance(blockBytes, inputs...)
		})
		advance(rows*rowBytes, list)
	})
	finish()
}

// emitAddTile adds one tile of each row's results to the same place of its sum, and prefetches one further on.
func emitAddTile() {
	function("addTile", "func(sums **float32, rows *byte, n, outOffset int)")
	sums, list, offset := pointer("sums"), pointer("rows"), argument("outOffset")
	repeat(argument("n"), 1, func() {
		sum, out := Mem{Base: copyOf(sums)}.Idx(offset, 1), Mem{Base: copyOf(list.Offset(rowOut))}.Idx(offset, 1)
		for half := range 2 {
			VMOVUPS(apply(VADDPS, sum.Offset(32*half), out.Offset(32*half)), sum.Offset(32*half))
		}
		PREFETCHT1(sum.Offset(128))
		advance(8, sums)
		advance(rowBytes, list)
	})
	finish()
}

func zeroIfFresh(outputs []Mem) {
	CMPQ(argument("fresh"), U8(0))
	JE(LabelRef("accumulate"))
	nothing := zero()
	for _, out := range outputs {
		VMOVUPS(nothing, out)
		VMOVUPS(nothing, out.Offset(32))
	}
	Label("accumulate")
	for _, out := range outputs {
		PREFETCHT1(out.Offset(64))
	}
}

func (c *class) panelGroup(panel Mem, part int, inputs, outputs []Mem) {
	sums := make([][2]VecVirtual, len(inputs))
	for step := part * c.group / 4; step < (part+1)*c.group/4; step++ {
		values := [2]VecVirtual{inRegister(panel.Offset(step * panelStep)), inRegister(panel.Offset(step*panelStep + 32))}
		for row, input := range inputs {
			activations := unary(VPBROADCASTD, input.Offset(4*step))
			for half := range values {
				sums[row][half] = c.accumulate(sums[row][half], values[half], activations)
			}
		}
	}
	place := panel.Offset(panelScales + part*panelGroup)
	scales := [2]VecVirtual{inRegister(place), inRegister(place.Offset(32))}
	for row, input := range inputs {
		sum, scale := c.activationSum(input, part), unary(VBROADCASTSS, input.Offset(blockScale))
		for half := range scales {
			c.settle(outputs[row].Offset(32*half), sums[row][half], scales[half], place.Offset(panelStep+32*half), sum, scale)
		}
	}
}
