package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

func emitAttention() {
	emitExponentiate()
	emitMixing()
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
