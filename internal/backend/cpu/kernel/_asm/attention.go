package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"thimble/internal/graph"
)

// mixPositions go through one turn of the mixing loop.
const mixPositions = 4

func emitAttention() {
	emitExponentiate()
	for rows := 1; rows <= floatRows; rows++ {
		emitMix(rows)
	}
	emitWidening()
	emitHadamard()
}

// emitExponentiate turns scores into exp(score - top), where top is the largest of them and floor.
func emitExponentiate() {
	function("exponentiate", "func(scores *float32, n int, floor float32) (top, sum float32)")
	scores, largest := pointer("scores"), floatArgument("floor")
	repeat(argument("n"), 16, func() {
		VMAXPS(apply(VMAXPS, scores, scores.Offset(32)), largest, largest)
		advance(64, scores)
	})
	top, sum := unary(VBROADCASTSS, fold(VMAXPS, largest)), zero()
	scores = pointer("scores")
	repeat(argument("n"), 8, func() {
		const notLess = 5
		x, counts := apply(VSUBPS, scores, top), YMM()
		VCMPPS(U8(notLess), splatFloat(-exponentLimit), x, counts)
		weights := and(exponential(x), counts)
		VMOVUPS(weights, scores)
		VADDPS(weights, sum, sum)
		advance(32, scores)
	})
	Store(top.AsX(), Return("top"))
	Store(fold(VADDPS, sum), Return("sum"))
	finish()
}

// emitMix adds weights[row][position]·strip[position] to 32 sums of each row. It prefetches from two places.
func emitMix(rows int) {
	function(variant("mix", rows), "func(sums *float32, stride int, weights, strip *float32, positions int, first, second uintptr, step int)")
	out, stride, weights, strip := pointer("sums"), argument("stride"), pointer("weights"), pointer("strip")
	first, second, step := pointer("first"), pointer("second"), argument("step")
	places := []Mem{out, out.Idx(stride, 1), out.Idx(stride, 2)}
	var sums []VecVirtual
	for i := range 4 * rows {
		sums = append(sums, inRegister(places[i/4].Offset(i%4*32)))
	}
	repeat(argument("positions"), mixPositions, func() {
		for _, ahead := range []Mem{first, second} {
			PREFETCHT1(ahead)
			ADDQ(step, ahead.Base)
		}
		for position := range mixPositions {
			var factors []VecVirtual
			for row := range rows {
				factors = append(factors, unary(VBROADCASTSS, weights.Offset(4*(graph.PageTokens*row+position))))
			}
			for i := range 4 {
				values := inRegister(strip.Offset(128*position + 32*i))
				for row, factor := range factors {
					VFMADD231PS(values, factor, sums[4*row+i])
				}
			}
		}
		advance(4*mixPositions, weights)
		advance(128*mixPositions, strip)
	})
	for i, sum := range sums {
		VMOVUPS(sum, places[i/4].Offset(i%4*32))
	}
	finish()
}

// emitWidening writes the functions that decode the same 32 columns of many cache rows. In a row's block,
// the columns' bits lie at offset, and for turbo2 and turbo3 in the given half of their run of 64.
func emitWidening() {
	widen := func(name string, prepare func() (row func(strip, block, data Mem))) {
		function(name, "func(strip *float32, block *byte, offset, half, stride, positions int, levels *int8)")
		strip, block, offset, stride, row := pointer("strip"), pointer("block"), argument("offset"), argument("stride"), prepare()
		repeat(argument("positions"), 1, func() {
			row(strip, block, block.Idx(offset, 1))
			ADDQ(stride, block.Base)
			advance(128, strip)
		})
		finish()
	}
	widen("widenF16", func() func(strip, _, data Mem) {
		return func(strip, _, data Mem) {
			for i := range 4 {
				VMOVUPS(unary(VCVTPH2PS, data.Offset(16*i)), strip.Offset(32*i))
			}
		}
	})
	widen("widenBytes", func() func(strip, block, data Mem) {
		return func(strip, block, data Mem) {
			storeScaled(strip, block, data, data.Offset(8), data.Offset(16), data.Offset(24))
		}
	})
	widen("widenNibbles", func() func(strip, block, data Mem) { return widenCodes(4, false) })
	widen("widenTurbo3", func() func(strip, block, data Mem) { return widenCodes(2, true) })
	widen("widenTurbo2", func() func(strip, block, data Mem) { return widenCodes(2, false) })
}

func storeScaled(strip, block Mem, eights ...Op) {
	scale := YMM()
	VPBROADCASTW(block, scale.AsX())
	VCVTPH2PS(scale.AsX(), scale)
	for i, eight := range eights {
		VMOVUPS(scaled(unary(VPMOVSXBD, eight), scale), strip.Offset(32*i))
	}
}

func widenCodes(width int, thirdBit bool) func(strip, block, data Mem) {
	quads := func(a, b, c, d byte) Mem {
		data := make([]byte, 32)
		data[0], data[8], data[16], data[24] = a, b, c, d
		return constant(data)
	}
	levels, skip, skipBits := YMM(), YMM(), argument("half")
	VBROADCASTI128(pointer("levels"), levels)
	SHLQ(U8(2), skipBits)
	VMOVQ(skipBits, skip.AsX())
	VPBROADCASTQ(skip.AsX(), skip)
	lowShifts, topShifts := apply(VPADDQ, skip, quads(0, 0, byte(width), byte(width))), Op(nil)
	if thirdBit {
		topShifts = apply(VPADDQ, skip, quads(0, 1, 2, 3))
	}
	return func(strip, block, data Mem) {
		packed := YMM()
		VBROADCASTI128(data, packed)
		codes := byteField(apply(VPSRLVQ, packed, lowShifts), 0, width, 0)
		if thirdBit {
			codes = or(codes, byteField(apply(VPSRLVQ, unary(VPBROADCASTQ, data.Offset(16)), topShifts), 0, 1, 2))
		}
		values := apply(VPSHUFB, levels, codes)
		high, third, fourth := apply(VPUNPCKHQDQ, values, values), XMM(), XMM()
		VEXTRACTI128(U8(1), values, third)
		VPUNPCKHQDQ(third, third, fourth)
		storeScaled(strip, block, values.AsX(), high.AsX(), third, fourth)
	}
}

// emitHadamard applies the unscaled Sylvester matrix to n values, a power of two from 16 on.
func emitHadamard() {
	function("hadamard", "func(x *float32, n int)")
	x := pointer("x")
	repeat(argument("n"), 8, func() {
		v := inRegister(x)
		for span := 1; span < 8; span *= 2 {
			var signs []byte
			for i := range 8 {
				signs = append(signs, 0, 0, 0x80, []byte{0x3f, 0xbf}[i/span%2]) // 1 or -1
			}
			instruction, order := VPERMILPS, U8(0b01001110)
			switch span {
			case 1:
				order = 0b10110001
			case 4:
				instruction = VPERMPD
			}
			VFMADD132PS(constant(signs), apply(instruction, v, order), v)
		}
		VMOVUPS(v, x)
		advance(32, x)
	})
	span, size := GP64(), argument("n")
	MOVQ(U32(32), span)
	SHLQ(U8(2), size)
	Label("stage")
	x, left := pointer("x"), copyOf(size)
	Label("pair")
	repeat(copyOf(span), 32, func() {
		a, b := inRegister(x), inRegister(x.Idx(span, 1))
		VMOVUPS(apply(VADDPS, a, b), x)
		VMOVUPS(apply(VSUBPS, a, b), x.Idx(span, 1))
		advance(32, x)
	})
	ADDQ(span, x.Base)
	SUBQ(span, left)
	SUBQ(span, left)
	JG(LabelRef("pair"))
	ADDQ(span, span)
	CMPQ(span, size)
	JL(LabelRef("stage"))
	finish()
}
